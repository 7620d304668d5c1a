"""A trial's exception in words, with a remedy where the cause is known."""

import re

from bench.core.errors import InputError, WorkloadError
from bench.host.memory import lacks_shared_memory
from bench.workload.batches import lost_worker

# PyTorch's words, and TensorFlow's.
_NOT_DETERMINISTIC = re.compile(
    r"^(.+?) does not have a deterministic implementation"
    r"|deterministic (?:GPU |CPU )?implementation of (.+?) is not currently available"
)
_NO_SHARED_MEMORY = re.compile(
    r"unable to (write to file|allocate shared memory\S* for file) </torch_|out of shared memory"
)
_WORKER_DIED = re.compile(r"DataLoader worker \(pid.+?(?:killed by signal: ([\w ]+)|exited unexp)")


def describe(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return f"The trial's code called sys.exit({error.code!r}) before there was a result."
    lines = [line for line in str(error).splitlines() if line.strip()]
    if _NO_SHARED_MEMORY.search(str(error)):
        return lacks_shared_memory()
    if died := _WORKER_DIED.search(str(error)):
        return lost_worker(f"was killed ({died[1]})" if died[1] else "ended unexpectedly")
    if "Original Traceback" in str(error):
        # PyTorch wraps a loader worker's whole traceback; its last line is the error.
        return f"In a loader worker: {lines[-1].rpartition('WorkloadError: ')[2]}"
    message = " ".join(lines)
    if lacking := _NOT_DETERMINISTIC.search(message):
        return (
            f"{lacking[1] or lacking[2]} has no deterministic form, so determinism=strict cannot "
            "run it. Replace the operation, or use determinism=cudnn."
        )
    if "CUDA out of memory" in message:
        wanted = re.search(r"Tried to allocate (\S+ \w+)", message)
        asking = f" as {wanted[1]} more was asked for" if wanted else ""
        return f"The GPU ran out of memory{asking}. Lower batch_size, or use precision=bf16."
    if "Expected to have finished reduction" in message:
        return "Some of the model's parameters got no gradient. Add parallel.find_unused=true."
    if "'DistributedDataParallel' object has no attribute" in message:
        return f"{message}. On several devices the forward pass may only call the model itself."
    if isinstance(error, (WorkloadError, InputError)):
        return message
    return f"{type(error).__name__}: {message}" if message else type(error).__name__
