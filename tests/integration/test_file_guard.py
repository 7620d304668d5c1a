"""Real scripts run under the guard, over files that were there before."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import textwrap
from contextlib import closing
from pathlib import Path

import pytest

from bench import watcher
from bench.scenarios.script import guard

SITECUSTOMIZE = f"""
import importlib, importlib.util, os, sys
spec = importlib.util.spec_from_file_location(
    "guarding", {watcher.__file__!r}, submodule_search_locations={list(watcher.__path__)!r}
)
sys.modules["guarding"] = importlib.util.module_from_spec(spec)
for name in ("files", "trackers"):
    importlib.import_module("guarding." + name).install(os.environ["GUARD_FOLDER"])
"""
PRELUDE = """
import contextlib, glob, io, os, pickle, shutil, subprocess, sys, tempfile
from pathlib import Path

def read(path):
    return Path(path).read_text()

def write(path, text):
    Path(path).write_text(text)

@contextlib.contextmanager
def raises(kind, text=""):
    try:
        yield
    except kind as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"no {kind}")
"""


def state_of(root):
    state = {}
    for path in [root, *root.rglob("*")]:
        info = path.lstat()
        content = None
        if path.is_symlink():
            content = path.readlink()
        elif path.is_file() and info.st_size < 10**7:
            content = path.read_bytes()
        state[path] = (info.st_mode, info.st_mtime_ns, info.st_ino, info.st_nlink, content)
    return state


class Trial:
    """A working folder with old files, and what the last command did to it."""

    def __init__(self, root):
        self.root, self.work, self.kept = root, root / "work", root / "kept"
        self.folder = root / "guard"
        for name in ("site", "home", "tmp"):
            (root / name).mkdir()
        (root / "site" / "sitecustomize.py").write_text(SITECUSTOMIZE)
        self.add("ckpt/best.pt", "ckpt/last.pt", "ckpt/old/epoch1.pt", "train.log")
        (self.work / "ckpt" / "latest").symlink_to("last.pt")

    def add(self, *names):
        for name in names:
            (self.work / name).parent.mkdir(parents=True, exist_ok=True)
            (self.work / name).write_text(f"old {Path(name).name}")

    def add_large(self, name, size):
        self.add(name)
        os.truncate(self.work / name, size)

    def start(self, words, ignored=(), **variables):
        programs = guard.prepare(self.folder, self.work, words, ignored)
        environment = {
            name: value
            for name, value in os.environ.items()
            if name not in ("XDG_CACHE_HOME", "HF_HOME", "TORCH_HOME")
        }
        environment.update(
            GUARD_FOLDER=str(self.folder),
            PYTHONPATH=str(self.root / "site"),
            PATH=f"{programs}:{os.environ['PATH']}",
            HOME=str(self.root / "home"),
            TMPDIR=str(self.root / "tmp"),
            **variables,
        )
        return subprocess.run(words, cwd=self.work, env=environment, capture_output=True, text=True)

    def finish(self):
        self.files, self.warnings, self.more = {}, {}, 0
        for event in guard.put_away(self.folder, self.kept):
            if event.kind == "files":
                self.files = {file["path"]: file["action"] for file in event.files}
                self.more = event.more
            else:
                self.warnings[event.code] = event.message

    def script(self, code):
        (self.root / "script.py").write_text(PRELUDE + textwrap.dedent(code))
        return [sys.executable, str(self.root / "script.py")]

    def run(self, words, status=0, **variables):
        """Checks that the working folder is as it was."""
        before = state_of(self.work)
        done = self.start(words, **variables)
        self.finish()
        assert done.returncode == status, done.stderr
        assert state_of(self.work) == before
        assert not self.warnings.keys() & {"files_changed", "files_left", "guard_incomplete"}
        return done

    def python(self, code, **options):
        return self.run(self.script(code), **options)


@pytest.fixture
def trial(tmp_path):
    return Trial(tmp_path.resolve())


def test_writes_go_to_copies_that_the_script_reads_back(trial):
    trial.add("a", "b", "c", "d", "e", "only-read", "data.zip")
    trial.python("""
        import logging, zipfile
        with open("ckpt/best.pt", "w") as file:
            assert file.name == "ckpt/best.pt"
            file.write("new")
        assert read("ckpt/best.pt") == read(os.path.abspath("ckpt/old/../best.pt")) == "new"
        assert os.path.getsize(b"ckpt/best.pt") == 3
        assert [e.stat().st_size for e in os.scandir("ckpt") if e.name == "best.pt"] == [3]
        write("ckpt/last.pt", "newer")
        assert read("ckpt/latest") == "newer"

        logging.FileHandler("train.log").emit(logging.makeLogRecord({"msg": " and new"}))
        assert read("train.log") == "old train.log and new\\n"
        with raises(FileExistsError):
            open("a", "x")
        with raises(FileNotFoundError, "missing/a"):
            open("missing/a", "w")
        os.truncate("a", 3)
        os.chmod("b", 0o600)
        os.utime("c", (5, 5))
        os.fchmod(os.open("d", os.O_RDONLY), 0o600)
        os.chmod("ckpt", 0o700)
        assert read("a") == "old"
        assert os.stat("b").st_mode & 0o777 == os.stat("d").st_mode & 0o777 == 0o600
        assert os.path.getmtime("c") == 5
        with io.FileIO("e", "w") as file:
            file.write(b"raw")
        assert read("e") == "raw"
        assert open("only-read", "r+").read() == "old only-read"
        with zipfile.ZipFile("data.zip", "w") as archive:
            archive.write("a")
        assert zipfile.ZipFile("data.zip").read("a") == b"old"

        os.makedirs("runs/1")
        write("runs/1/model.pt", "12345")
        write(os.devnull, "nothing")
    """)
    overwritten = ["ckpt/best.pt", "ckpt/last.pt", "train.log", "data.zip", *"abcde"]
    expected = dict.fromkeys(overwritten, "overwritten") | {"runs/1/model.pt": "created"}
    assert trial.files == expected
    assert (trial.kept / "runs/1/model.pt").read_text() == "12345"
    assert (trial.kept / "ckpt/best.pt").read_text() == "new"
    assert trial.warnings == {}


def test_removing_only_hides(trial):
    trial.add("was-file", "was-folder/a")
    trial.python("""
        os.remove("ckpt/best.pt")
        assert not os.path.exists("ckpt/best.pt") and not os.access("ckpt/best.pt", os.R_OK)
        assert glob.glob("ckpt/*.pt") == [str(p) for p in Path("ckpt").glob("*.pt")]
        assert glob.glob("ckpt/*.pt") == ["ckpt/last.pt"]
        for action in (open, os.remove, os.stat):
            with raises(FileNotFoundError, "ckpt/best.pt"):
                action("ckpt/best.pt")
        with raises(OSError, "not empty"):
            os.rmdir("ckpt")

        shutil.rmtree("ckpt")
        assert "ckpt" not in os.listdir() and not os.path.exists("ckpt/old/epoch1.pt")
        with raises(FileNotFoundError):
            write("ckpt/new.pt", "new")
        os.makedirs("ckpt/old")
        assert list(os.walk("ckpt")) == [("ckpt", ["old"], []), ("ckpt/old", [], [])]
        with open("ckpt/last.pt", "x") as file:
            file.write("new")
        assert sorted(os.listdir("ckpt")) == ["last.pt", "old"]

        os.remove("was-file")
        os.mkdir("was-file")
        write("was-file/a", "inside")
        assert [entry.path for entry in os.scandir("was-file")] == ["was-file/a"]
        assert read("was-file/a") == "inside"
        shutil.rmtree("was-folder")
        write("was-folder", "a file")
        assert os.path.isfile("was-folder")
    """)
    assert trial.files == {
        **dict.fromkeys(["ckpt/best.pt", "ckpt/latest", "ckpt/old/epoch1.pt"], "removed"),
        "was-folder/a": "removed",
        "ckpt/last.pt": "overwritten",
        "was-folder": "overwritten",
        "was-file/a": "created",
    }


def test_renames_and_links_cannot_reach_old_files(trial):
    trial.add("a", "b", "c", "step-1/model", "step-1/stale")
    (trial.work / "current").symlink_to("step-1")
    trial.python("""
        os.rename("ckpt/best.pt", "ckpt/best.bak")
        write("ckpt/best.tmp", "new")
        os.replace("ckpt/best.tmp", "ckpt/best.pt")
        assert (read("ckpt/best.bak"), read("ckpt/best.pt")) == ("old best.pt", "new")
        os.replace("a", "b")
        assert read("b") == "old a" and not os.path.exists("a")

        write("ckpt/latest", "through the link")
        assert read("ckpt/last.pt") == "through the link"
        os.symlink("train.log", "log-link")
        write("log-link", "through a new link")
        assert read("train.log") == "through a new link"
        os.link("c", "hard")
        write("hard", "through a hard link")

        os.mkdir("step-2")
        write("step-2/model", "second")
        os.symlink("step-2", "current.tmp")
        os.replace("current.tmp", "current")
        assert os.readlink("current") == "step-2" and read("current/model") == "second"
        write("current/model", "third")
        assert os.listdir("current") == ["model"]
        with raises(OSError, "not empty"):
            os.rename("step-2", "step-1")
        shutil.rmtree("step-1")
        os.rename("step-2", "step-1")
        assert os.listdir("step-1") == ["model"] and read("step-1/model") == "third"

        shutil.move("ckpt", "archive")
        assert not os.path.exists("ckpt")
        assert read("archive/old/epoch1.pt") == "old epoch1.pt"
        assert read("archive/latest") == "through the link"
    """)
    assert trial.files["ckpt/best.pt"] == "removed"
    assert (trial.kept / "archive/best.pt").read_text() == "new"


def test_large_files_are_not_copied(trial):
    trial.add_large("tokens.bin", 2 * 10**9)
    trial.add_large("big.pt", 2 * 10**9)
    trial.python("""
        with raises(PermissionError, "script.guard=false"):
            open("tokens.bin", "r+b")
        Path("tokens.bin").touch()
        os.mkdir("backup")
        os.rename("big.pt", "backup/big.pt")
        os.rename("backup", "backup2")
        assert os.path.getsize("backup2/big.pt") == 2 * 10**9
        assert open("backup2/big.pt").read(10) == "old big.pt"
        write("big.pt", "new")
        os.link("tokens.bin", "linked")
        write("linked", "new")
        assert read("linked") == "new" and open("tokens.bin").read(3) == "old"
    """)
    assert trial.files == {
        "big.pt": "overwritten",
        "backup2/big.pt": "created",
        "linked": "created",
    }
    assert trial.warnings == {}


def test_processes_share_one_view_and_a_killed_one_is_cleaned_up(trial):
    code = """
        import multiprocessing, signal

        def append(number):
            with open("train.log", "a") as file:
                file.write("+")
            os.makedirs("shared", exist_ok=True)
            write(f"shared/{number}", "")

        if __name__ == "__main__":
            assert not os.path.exists("shared") and read("train.log") == "old train.log"
            for method in ("fork", "spawn"):
                context = multiprocessing.get_context(method)
                workers = [context.Process(target=append, args=(n,)) for n in range(3)]
                for worker in workers:
                    worker.start()
                for worker in workers:
                    worker.join()
            assert read("train.log") == "old train.log++++++"
            os.kill(os.getpid(), signal.SIGKILL)
    """
    for _ in range(2):
        trial.python(code, status=-signal.SIGKILL)
        created = dict.fromkeys(["shared/0", "shared/1", "shared/2"], "created")
        assert trial.files == {"train.log": "overwritten", **created}


def test_wrappers_behave_like_built_in_functions(trial):
    done = trial.python("""
        class Holder:
            stat, opener = os.stat, open

        assert Holder().stat("train.log").st_size == len(Holder().opener("train.log").read())
        for function in (open, os.stat, os.remove, os.listdir, io.FileIO):
            assert pickle.loads(pickle.dumps(function)) is function
        assert {os.open, os.stat, os.unlink, os.rmdir} <= os.supports_dir_fd
        assert shutil.rmtree.avoids_symlink_attacks
        assert isinstance(open("train.log", "rb").raw, io.FileIO)
        with open(os.dup(1), "w") as output:
            output.write("by descriptor")
    """)
    assert done.stdout == "by descriptor"
    assert trial.files == {}


def test_temporary_files_go_and_caches_stay(trial):
    checkpoint = trial.root / "home/.cache/project/model.pt"
    checkpoint.parent.mkdir(parents=True)
    checkpoint.write_text("old")
    trial.python("""
        write(tempfile.mkdtemp() + "/a", "temporary")
        tempfile.NamedTemporaryFile(dir="ckpt", delete=False).close()
        with tempfile.TemporaryFile() as file:
            file.write(b"temporary")
        os.replace(tempfile.mkstemp(dir="ckpt")[1], "ckpt/saved.pt")

        cache = Path.home() / ".cache"
        (cache / "torch/hub").mkdir(parents=True)
        shutil.move(tempfile.mkstemp()[1], cache / "torch/hub/weights.pth")
        write(cache / "project/model.pt", "new")
        os.environ["HF_DATASETS_CACHE"] = "."
        write("train.log", "new")
    """)
    assert trial.files == {
        "ckpt/saved.pt": "created",
        "train.log": "overwritten",
        str(checkpoint): "overwritten",
    }
    assert checkpoint.read_text() == "old"
    assert (trial.root / "home/.cache/torch/hub/weights.pth").exists()
    assert list((trial.root / "tmp").iterdir()) == []


def test_a_script_may_remove_the_folder_that_holds_the_guard(trial):
    trial.folder = trial.work / "outputs/sweep/guard"
    trial.add("outputs/sweep/spec.json")
    words = trial.script("""
        write("train.log", "new")
        shutil.rmtree("outputs")
        os.mkdir("outputs")
        write("outputs/model.pt", "new")
        assert read("train.log") == "new"
    """)
    done = trial.start(words, ignored=[trial.work / "outputs"])
    trial.finish()
    assert done.returncode == 0, done.stderr
    assert (trial.work / "outputs/sweep/spec.json").exists()
    assert trial.files["outputs/model.pt"] == "created"
    assert trial.warnings == {}


def test_shell_commands_go_through_the_guard(trial):
    commands = """
        set -e
        cp -a ckpt backup
        cp train.log ckpt/best.pt
        mv --force ckpt/best.pt backup/old/
        rm -rf ckpt missing
        mkdir -p ckpt/old
        echo new | tee ckpt/last.pt
        echo " more" | tee -a train.log
        if cp --backup=numbered backup/best.pt train.log; then exit 3; fi
        if rm ckpt; then exit 4; fi
    """
    done = trial.run(["sh", "-c", commands])
    assert done.stdout == "new\n more\n"
    assert "--backup not recognized" in done.stderr
    assert "script.guard=false" in done.stderr
    assert (trial.kept / "backup/old/best.pt").read_text() == "old train.log"
    assert (trial.kept / "backup/latest").readlink() == Path("last.pt")
    assert (trial.kept / "train.log").read_text() == "old train.log more\n"
    assert trial.files["ckpt/old/epoch1.pt"] == "removed"


def test_changes_that_the_guard_cannot_see_are_reported(trial):
    trial.add("outputs/journal", ".git/index", "env/pyvenv.cfg", "../elsewhere/model.pt")
    commands = f"""
        for file in train.log new.txt outputs/journal .git/index env/a ../elsewhere/model.pt; do
            echo new > $file
        done
        {shutil.which("rm")} ckpt/best.pt
    """
    trial.start(["sh", "-c", commands, "--out=../elsewhere"], ignored=[trial.work / "outputs"])
    trial.finish()
    changed = f"{trial.root}/elsewhere/model.pt (changed)"
    listed = trial.warnings["files_changed"].partition("program: ")[2].partition(". They")[0]
    assert set(listed.split(", ")) == {
        *("train.log (changed)", "ckpt/best.pt (removed)", "new.txt (new)", changed)
    }
    assert (trial.work / "new.txt").exists()


def test_many_and_large_files(trial):
    trial.python("""
        os.mkdir("download")
        for number in range(250):
            with open(f"download/{number}", "w") as file:
                file.truncate(10**6)
        os.chmod("download", 0o500)
        os.remove("train.log")
    """)
    assert (len(trial.files), trial.more) == (200, 51)
    assert trial.files["train.log"] == "removed"
    assert "250 MB" in trial.warnings["large_writes"]


def test_putting_away_warns_instead_of_raising(trial):
    assert guard.put_away(trial.folder, trial.kept) == []
    trial.kept.write_text("not a folder")
    trial.start(trial.script("write('model.pt', 'new')"))
    trial.finish()
    assert list(trial.warnings) == ["files_left"]
    assert "model.pt" in trial.warnings["files_left"]
    assert (trial.work / "model.pt").read_text() == "new"
    assert guard.put_away(trial.folder, trial.kept) == []


def test_a_library_that_cannot_be_guarded_still_imports(trial):
    (trial.root / "site" / "h5py.py").write_text("version = 99")
    done = trial.start(trial.script("import h5py; print(h5py.version)"))
    trial.finish()
    assert done.stdout == "99\n"
    assert "h5py" in trial.warnings["guard_incomplete"]


def test_native_writers_and_readers(trial):
    names = ["a.pt", "jit.pt", "a.safetensors", "a.h5", "a.npy", "a.bin", "a.png", "a.parquet"]
    trial.add(*names, "removed.h5")
    with closing(sqlite3.connect(trial.work / "a.db")) as database:
        database.executescript("create table t (n); insert into t values (1);")
    shutil.copy(trial.work / "a.db", trial.work / "only-read.db")
    trial.python("""
        import sqlite3
        import cv2, h5py, numpy as np, pyarrow, pyarrow.parquet, safetensors.torch, torch

        ones = torch.ones(3)
        for path in ("a.pt", Path("new.pt")):
            torch.save(ones, path)
            assert torch.load(path).equal(ones) and torch.load(path, mmap=True).equal(ones)
        torch.jit.save(torch.jit.trace(torch.nn.ReLU(), ones), "jit.pt")
        assert torch.jit.load("jit.pt")(ones).equal(ones)
        safetensors.torch.save_file({"w": ones}, "a.safetensors")
        assert safetensors.torch.load_file("a.safetensors")["w"].equal(ones)

        os.remove("removed.h5")
        with raises(FileNotFoundError):
            h5py.File("removed.h5")
        for path, mode in (("a.h5", "w"), ("removed.h5", "x"), ("new.h5", "a")):
            with h5py.File(path, mode) as file:
                file["w"] = [1, 2]
            with h5py.File(name=path, mode="r") as file:
                assert list(file["w"]) == [1, 2]

        np.save("a.npy", np.arange(3))
        np.load("a.npy", mmap_mode="r+")[0] = 7
        assert list(np.load("a.npy")) == [7, 1, 2]
        np.arange(3).tofile("a.bin")
        assert list(np.fromfile("a.bin", int)) == [0, 1, 2]
        assert cv2.imwrite("a.png", np.zeros((2, 2, 3), np.uint8))
        assert cv2.imread("a.png").shape == (2, 2, 3)
        pyarrow.parquet.write_table(pyarrow.table({"n": [1]}), "a.parquet")
        assert pyarrow.parquet.read_table("a.parquet").num_rows == 1

        with sqlite3.connect("a.db") as database:
            database.execute("insert into t values (2)")
        again = sqlite3.connect("file:a.db?mode=ro", uri=True)
        assert again.execute("select n from t").fetchall() == [(1,), (2,)]
        assert sqlite3.connect("only-read.db").execute("select n from t").fetchall() == [(1,)]
        new = sqlite3.connect("new.db")
        new.executescript("pragma journal_mode=wal; create table t (n);")
        os._exit(0)
    """)
    created = ["new.pt", "new.h5", "new.db", "new.db-wal", "new.db-shm"]
    overwritten = [*names, "removed.h5", "a.db"]
    assert trial.files == {
        **dict.fromkeys(overwritten, "overwritten"),
        **dict.fromkeys(created, "created"),
    }


def test_tensorflow_checkpoints(trial):
    overwritten = ["tf/a.index", "tf/a.data-00000-of-00001", "notes.txt"]
    trial.add(*overwritten)
    trial.python("""
        import tensorflow as tf

        variable = tf.Variable(1.0)
        checkpoint = tf.train.Checkpoint(variable=variable)
        checkpoint.write("tf/a")
        variable.assign(2.0)
        checkpoint.read("tf/a")
        assert variable.numpy() == 1.0
        manager = tf.train.CheckpointManager(checkpoint, "tf", max_to_keep=1)
        manager.save()
        manager.save()
        assert tf.train.latest_checkpoint("tf") == "tf/ckpt-2"

        with tf.io.gfile.GFile("notes.txt", "w") as file:
            file.write("new")
        assert tf.io.gfile.GFile("notes.txt").read() == "new"
        tf.io.gfile.rmtree("ckpt")
        assert not tf.io.gfile.exists("ckpt") and not tf.io.gfile.glob("ckpt/*")
        tf.summary.create_file_writer("tf").close()
    """)
    assert {trial.files[name] for name in overwritten} == {"overwritten"}
    assert trial.files["tf/ckpt-2.index"] == "created"
    assert "tf/ckpt-1.index" not in trial.files


def test_trackers_are_kept_out_of_the_users_projects(trial):
    trial.add("mlflow.db", "mlruns/0/meta.yaml")
    code = """
        import mlflow, wandb

        mlflow.set_tracking_uri("sqlite:///mlflow.db")
        mlflow.set_registry_uri("sqlite:///mlflow.db")
        with mlflow.start_run() as run:
            assert run.info.run_id == "0123456789abcdef0123456789abcdef"
            mlflow.log_metric("loss", 1.0)
            mlflow.log_artifact("train.log")
        with mlflow.start_run(experiment_id="42"):
            mlflow.log_param("rate", 0.1)

        client = mlflow.MlflowClient("http://127.0.0.1:9")
        assert client.get_run(run.info.run_id).data.metrics == {"loss": 1.0}
        experiment = client.create_experiment("mine", artifact_location="artifacts")
        client.log_artifact(client.create_run(experiment).info.run_id, "train.log")
        client.create_registered_model("model")
        mlflow.MlflowClient("file:mlruns").create_run("0")

        assert wandb.login(key="0" * 40)
        with wandb.init(mode="online", settings=wandb.Settings(mode="online")) as run:
            assert run.disabled
            run.log({"loss": 1.0})
    """
    trial.python(code, MLFLOW_RUN_ID="0123456789abcdef" * 2, MLFLOW_EXPERIMENT_ID="7")
    assert trial.files == {}
    assert list(trial.warnings) == ["tracker_redirected"]
    assert "MLflow and Weights & Biases" in trial.warnings["tracker_redirected"]
