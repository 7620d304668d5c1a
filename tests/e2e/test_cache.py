"""`cache list` and `cache prune`, on a cache of their own."""

import json
import os
import shutil
from pathlib import Path

import pytest

from support import folder, prepared, statuses

SHARDS = ["dataset.format=webdataset", "sweep.rounds=1"]


@pytest.fixture
def env(project):
    shutil.copytree(prepared().root, project.path / "images")
    return {"BENCH_CACHE": str(project.path / "cache")}


def convert(project, env):
    words = ["data", "prepare", "images", "dataset.format=webdataset"]
    return Path(project.json(*words, env=env)["datasets"][0]["path"])


def touch_an_image(project):
    image = next((project.path / "images").rglob("*.jpg"))
    os.utime(image, (0, image.stat().st_mtime + 10))


def states(project, env):
    entries = project.json("cache", "list", env=env)["entries"]
    return {Path(e["path"]): e["state"] for e in entries if e["kind"] == "converted dataset"}


def test_prune_removes_outdated_and_half_built_copies_and_nothing_of_the_users(project, env):
    assert "is empty" in project.run("cache", "list", env=env).stdout
    old = convert(project, env)
    touch_an_image(project)
    new = convert(project, env)
    half_built = new.with_name("tfrecord-0123456789abcdef")
    shutil.copytree(new, half_built.with_name(f".{half_built.name}.partial"))
    own = [project.path / "cache" / name for name in ("notes.txt", "converted/mine", "env-prod")]
    for path in own:
        path.write_text("the user's")
    assert states(project, env) == {old: "outdated", new: "current", half_built: "unfinished"}
    assert "python -m bench cache prune" in project.run("cache", "list", env=env).stdout

    planned = project.json("cache", "prune", "--dry-run", env=env)
    assert old.exists()
    size = 2 * sum(file.stat().st_size for file in old.rglob("*") if file.is_file())
    assert project.json("cache", "prune", env=env)["bytes"] == planned["bytes"] == size
    assert states(project, env) == {new: "current"} and not old.exists()

    # It may now be the last copy of the images.
    (project.path / "images").rename(project.path / "moved")
    project.run("cache", "prune", "--older-than", "1d", env=env)
    assert states(project, env) == {new: "source missing"}
    os.utime(new.with_name(f".{new.name}.used"), (0, 0))
    project.run("cache", "prune", "--older-than", "1d", env=env)
    assert not new.exists()
    project.run("cache", "prune", "--all", env=env)
    assert {path for path in (project.path / "cache").rglob("*") if path.is_file()} == set(own)


def test_prune_leaves_what_a_running_sweep_uses_and_resume_makes_the_rest_again(project, env):
    words = [word for word in project.hold() if not word.startswith("dataset.")]
    sweep = project.start(*words, *folder("images"), *SHARDS, "--json", env=env)
    project.await_held()
    touch_an_image(project)
    elsewhere = env | {"BENCH_OUTPUTS": str(project.path / "elsewhere")}
    kept = project.json("cache", "prune", "--all", env=elsewhere)["in_use"]
    (copy,) = (Path(entry["path"]) for entry in kept if entry["kind"] == "converted dataset")
    assert list(copy.rglob("*.tar"))
    project.release()
    assert statuses(json.loads(sweep.communicate()[0])) == ["finished"]

    project.run("cache", "prune", f"converted/{copy.name}", env=env)
    assert not copy.exists()
    assert statuses(project.json("resume", "sweep.rounds=2", env=env)) == ["finished"] * 2


def test_prune_leaves_the_data_of_a_sweep_whose_controller_was_killed(project, env):
    """On a cluster, its jobs would still be running."""
    sweep = project.start(*project.hold(), *SHARDS, env=env)
    project.await_held()
    sweep.kill()
    sweep.communicate()
    project.run("cache", "prune", "--all", env=env)
    assert list(states(project, env).values()) == ["in use"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["prune", "--older-than", "30"], "as in 12h or 30d"),
        (["prune", "../outputs"], "has no entry ../outputs"),
        (["list", "--all"], "is for `cache prune`"),
    ],
)
def test_bad_arguments(project, env, words, message):
    assert message in project.run("cache", *words, env=env, code=2).stderr
