"""PyTorch. This module declares it, and does not import it."""

import sys
from typing import Any

from bench.core.config import TrialConfig
from bench.core.groups import DeterminismConfig
from bench.core.options import Framework


class _PyTorch(Framework):
    def determinism_variables(self, mode: DeterminismConfig) -> dict[str, str]:
        return {"CUBLAS_WORKSPACE_CONFIG": ":4096:8"} if mode.algorithms else {}

    def seed(self, seed: int) -> None:
        if torch := sys.modules.get("torch"):
            torch.manual_seed(seed)  # seeds CUDA too

    def random_state(self) -> dict[str, Any]:
        state = {}
        if torch := sys.modules.get("torch"):
            state["torch"] = torch.get_rng_state().numpy().tobytes().hex()
            if torch.cuda.is_initialized():
                state["cuda"] = torch.cuda.get_rng_state().numpy().tobytes().hex()
        return state

    def restore_random_state(self, state: dict[str, Any]) -> None:
        torch = sys.modules.get("torch")
        if torch is None or "torch" not in state:
            return
        torch.set_rng_state(torch.frombuffer(bytearray.fromhex(state["torch"]), dtype=torch.uint8))
        if "cuda" in state and torch.cuda.is_initialized():
            on_gpu = torch.frombuffer(bytearray.fromhex(state["cuda"]), dtype=torch.uint8)
            torch.cuda.set_rng_state(on_gpu)

    def launch_ranks(self, config: TrialConfig, program: list[str]) -> dict[int, int]:
        from bench.frameworks.pytorch.ranks import torchrun

        return torchrun(config, program)

    def join_ranks(self, on_gpu: bool) -> Any:
        from bench.frameworks.pytorch.ranks import TorchPeers

        return TorchPeers(on_gpu)


PYTORCH = _PyTorch(
    entry="bench.frameworks.pytorch.stepper:TorchStepper",
    select_gpu="bench.frameworks.pytorch.gpu:select_gpu",
    packages=["torch", "torchvision"],
    install="pip install torch torchvision",
    libraries=["torch", "torchvision"],
    pins_batches=True,
    has_cuda_graphs=True,
    has_mixed_precision=True,
    has_step_options=True,
    times_copy_and_launch=True,
    has_schedulers=True,
    launcher_modules=["bench.frameworks.pytorch.ranks", "torch.distributed.run"],
)
