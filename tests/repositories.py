"""A user's git repository, with a loader whose speed and memory each commit sets."""

import hashlib
import subprocess

LOADER = """
import time
import numpy as np
import pace

def build(context):
    ballast = np.ones(pace.MB * 10**6, np.uint8)
    class Loader:
        def __iter__(self):
            for _ in range(1000):
                time.sleep(pace.MS / 1000)
                yield np.zeros((pace.SAMPLES, 3), np.float32), ballast[: pace.SAMPLES]
    return Loader()
"""
# The samples in a batch set the speed, by factors that no noise comes near.
OWN_LOADER = [
    *("dataset=none", "task=load", "loader=custom", "loader.factory=loader.py:build"),
    *("device=emulated", "measure.steps=6", "measure.warmup_steps=1"),
]


class Repository:
    def __init__(self, path):
        self.path = path
        path.mkdir(exist_ok=True)
        self.git("init", "--quiet", "--initial-branch=main")

    def git(self, *words):
        settings = ["user.name=bench", "user.email=bench@example.com", "protocol.file.allow=always"]
        command = ["git", *(word for setting in settings for word in ("-c", setting)), *words]
        return subprocess.check_output(command, cwd=self.path, text=True).strip()

    def write(self, files):
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(text)

    def commit(self, files, message="A change"):
        self.write(files)
        self.git("add", "--force", "--", *files)
        self.git("commit", "--quiet", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD")

    def commit_pace(self, samples, mb=1, message="A change", file="pace.py", more=""):
        pace = f"MS, SAMPLES, MB = 20, {samples}, {mb}\n{more}"
        return self.commit({"loader.py": LOADER, file: pace}, message)

    def state(self):
        """Of every file, those of git too, but for bench's results."""
        files = (p for p in self.path.rglob("*") if p.is_file() and "outputs" not in p.parts)
        return {file: hashlib.sha256(file.read_bytes()).hexdigest() for file in files}
