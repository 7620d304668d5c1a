"""Compiles the kernel of `fast-cpu` when bench is installed or a wheel is built."""

import runpy
import sysconfig
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

KERNEL = "bench/vision/loaders/fast/kernel"


class KernelHook(BuildHookInterface):
    def initialize(self, version, build_data):
        builder = runpy.run_path(str(Path(self.root, "src", KERNEL, "build.py")))
        self.scratch = tempfile.TemporaryDirectory()
        try:
            if version == "editable":
                builder["build"]()
                return
            library = builder["build"](Path(self.scratch.name))
        except builder["BuildError"] as error:
            self.app.display_warning(f"fast-cpu will run without its native kernel: {error}")
            return
        build_data["force_include"][str(library)] = f"{KERNEL}/{library.name}"
        build_data["pure_python"] = False
        # It does not use Python's C interface, so one wheel serves every version.
        system = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data["tag"] = f"py3-none-{system}"

    def finalize(self, version, build_data, artifact_path):
        self.scratch.cleanup()
