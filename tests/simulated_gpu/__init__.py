"""A stand-in for NVIDIA's libraries, on which unmodified PyTorch and torchvision run `cuda`.

Kernels take a set time and compute nothing. PyTorch's own streams, events, allocator, pinning,
autograd and compiler are real. It cannot run DALI, TensorFlow, MXNet or NCCL on the GPU.

    python tests/simulated_gpu COMMAND...
"""

import ctypes
import importlib.util
import os
import subprocess
import time
from pathlib import Path

STATE = "SIMULATED_GPU_STATE"
# The values of `Controls.mig`.
NO_MIG, MIG, MIG_IN_CONTAINER = range(3)
# As the C files have them. `torch.cuda._sleep` takes cycles.
CYCLES_PER_MS, IDLE_WATTS, BUSY_WATTS = 1_000_000, 100, 500


class Controls(ctypes.Structure):
    """Shared by all processes on one simulated machine. `machine.h` has the same fields."""

    _fields_ = (
        # When the machine was started, on the monotonic clock and in Unix time.
        ("started", ctypes.c_double),
        ("started_unix", ctypes.c_double),
        # How long each kernel takes, and cuDNN's search for one convolution's algorithm.
        ("kernel_seconds", ctypes.c_double),
        ("tuning_seconds", ctypes.c_double),
        # The newest CUDA that the driver runs, as in 13000, and the cards' kind, as in 90.
        ("cuda_version", ctypes.c_int64),
        ("capability", ctypes.c_int64),
        ("mig", ctypes.c_int64),
        # nvJPEG refuses images of this width, as the real one does some that others can read.
        ("refused_width", ctypes.c_int64),
        # Counts of what has happened.
        ("launches", ctypes.c_int64),
        ("synchronizations", ctypes.c_int64),
        ("pageable_copies", ctypes.c_int64),
        ("tunings", ctypes.c_int64),
        ("decodes", ctypes.c_int64),
        ("racing_decodes", ctypes.c_int64),
    )

    def reset(self):
        self.kernel_seconds, self.tuning_seconds = 5e-6, 0.002
        self.cuda_version, self.capability, self.mig = 13000, 90, NO_MIG
        self.refused_width = 0


def is_active():
    return STATE in os.environ


def build(folder):
    """Compile it into the folder, and return the variables that put a process on it."""
    library = Path(folder, "libcuda.so.1")
    # The headers of CUDA 13 come with PyTorch's dependencies. Only Triton has their folder `crt`.
    packages = Path(importlib.util.find_spec("torch").origin).parents[1]
    headers = [packages / "nvidia/cu13/include", packages / "triton/backends/nvidia/include"]
    command = ["gcc", "-O1", "-Wall", "-Werror", "-shared", "-fPIC", f"-Wl,-soname,{library.name}"]
    command += [f"-I{path}" for path in headers]
    sources = sorted(Path(__file__).parent.glob("*.c"))
    subprocess.run([*command, "-o", library, *sources, "-lm"], check=True)
    Path(folder, "libnvidia-ml.so.1").symlink_to(library)
    return {
        "LD_PRELOAD": str(library),
        "LD_LIBRARY_PATH": str(folder),
        "TORCH_CUDNN_V8_API_DISABLED": "1",
        "DISABLE_ADDMM_CUDA_LT": "1",
        # What the compiler learns about these cards must not be kept for real ones.
        "TORCHINDUCTOR_CACHE_DIR": str(Path(folder, "inductor")),
        "TRITON_CACHE_DIR": str(Path(folder, "triton")),
        **new_machine(Path(folder, "state")),
    }


def new_machine(path):
    """Two cards that have been idle for a minute. Return the variable that selects them."""
    state = Controls(started=time.monotonic() - 60, started_unix=time.time() - 60)
    state.reset()
    Path(path).write_bytes(state)
    return {STATE: str(path)}


def controls():
    machine = ctypes.CDLL("libcuda.so.1").machine
    machine.restype = ctypes.POINTER(Controls)
    return machine().contents


def keep_busy(card, start, seconds):
    """As another program would. `card` is NVML's index, and `start` is on the monotonic clock."""
    ctypes.CDLL("libcuda.so.1").record_busy(card, ctypes.c_double(start), ctypes.c_double(seconds))
