"""The one place that turns a failure of the machine, or a user's mistake, into a line."""

import errno
import re

from shuffleformer.errors import UserError, needs_extra

_LESS_MEMORY = "Lower --image-size or --batch-size, or split each batch with --accumulate 2 or more."
_NO_MEMORY = f"The machine ran out of memory. {_LESS_MEMORY}"
# torch and ONNX Runtime tell these apart only in words, searched for in "Type: message".
_KNOWN = {
    r"shared memory|unable to (write to|mmap|allocate shared|open shared).*torch_|Bus error": (
        "The loader ran out of shared memory. Lower --workers, or give the container more: --shm-size 1g."
    ),
    r"^OutOfMemoryError|MPS backend out of memory|CUDA error: out of memory|CUBLAS_STATUS_ALLOC_FAILED": (
        f"The device ran out of memory. {_LESS_MEMORY}"
    ),
    r"DefaultCPUAllocator|bad_alloc|bad allocation|Failed to allocate memory|could not create a memory": _NO_MEMORY,
    r"^BrokenProcessPool|DataLoader worker .*(killed by signal|exited unexpectedly)": (
        "A loader process was killed, most likely for lack of memory. Lower --workers."
    ),
    r"no kernel image is available": "This PyTorch was not built for this GPU. Install another, or give --device cpu.",
}


def explain_failure(error: Exception) -> str | None:
    """Nothing for a fault of the program, whose traceback is wanted."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
        return _NO_MEMORY
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}." if error.filename else str(error)
    if isinstance(error, ModuleNotFoundError) and not str(error.name).startswith("shuffleformer"):
        return f"This {needs_extra(str(error.name))}"
    described = f"{type(error).__name__}: {error}"
    return next((line for pattern, line in _KNOWN.items() if re.search(pattern, described)), None)
