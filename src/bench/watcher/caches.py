"""Where libraries keep downloads and compiled code. The guard lets a script change those."""

from __future__ import annotations

import os

CACHE_MARKERS = ("/__pycache__/", "/torchinductor_")
# The variable that moves a cache, its default, and the folders within it that hold only cache.
_CACHES = (
    ("HF_HOME", "{cache}/huggingface", "hub datasets modules xet assets metrics evaluate"),
    ("HF_HUB_CACHE", "", "."),
    ("HF_DATASETS_CACHE", "", "."),
    ("TORCH_HOME", "{cache}/torch", "hub kernels"),
    ("TORCH_EXTENSIONS_DIR", "{cache}/torch_extensions", "."),
    ("TORCHINDUCTOR_CACHE_DIR", "", "."),
    ("TRITON_HOME", "~", ".triton"),
    ("TRITON_CACHE_DIR", "", "."),
    ("CUDA_CACHE_PATH", "~/.nv", "."),
    ("KERAS_HOME", "~/.keras", "datasets models keras.json"),
    ("MPLCONFIGDIR", "{cache}/matplotlib", "."),
    ("NUMBA_CACHE_DIR", "{cache}/numba", "."),
    ("JAX_COMPILATION_CACHE_DIR", "", "."),
    ("PYTHONPYCACHEPREFIX", "", "."),
    ("PIP_CACHE_DIR", "{cache}/pip", "."),
    ("UV_CACHE_DIR", "{cache}/uv", "."),
)
CACHE_VARIABLES = ("HOME", "XDG_CACHE_HOME", *(cache[0] for cache in _CACHES))


def find_caches(working_folder: str) -> tuple[str, ...]:
    """The libraries' download and compile caches, each with a slash at its end."""
    default_root = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    folders = []
    for variable, default, names in _CACHES:
        root = os.environ.get(variable) or default.format(cache=default_root)
        if root:
            for name in names.split():
                folders.append(os.path.realpath(os.path.expanduser(f"{root}/{name}")) + "/")
    # A variable that names the working or the home folder must not turn the guard off.
    kept = [os.path.realpath(os.path.expanduser("~")) + "/", working_folder + "/"]
    return tuple(folder for folder in folders if not any(path.startswith(folder) for path in kept))
