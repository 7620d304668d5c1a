"""Python imports this as it starts, since bench has put its folder first in PYTHONPATH."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = "_bench_watcher"


def _run_the_hidden_one() -> None:
    """The interpreter may have a sitecustomize of its own."""
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _HERE]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["sitecustomize"])


def _start_watching(folder: str) -> None:
    file = os.path.join(os.path.dirname(_HERE), "__init__.py")
    spec = importlib.util.spec_from_file_location(_PACKAGE, file)
    assert spec and spec.loader
    sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
    importlib.import_module(f"{_PACKAGE}.start").start(folder)


try:
    _run_the_hidden_one()
finally:
    if "_BENCH_WATCH" in os.environ:
        try:
            _start_watching(os.environ["_BENCH_WATCH"])
        except Exception as error:
            # Python would only print it, and run the script with no guard on its files.
            version = sys.version.split()[0]
            sys.stderr.write(f"bench cannot watch Python {version}; it needs 3.8. {error!r}\n")
            os._exit(1)
