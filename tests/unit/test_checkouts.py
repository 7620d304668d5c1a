"""The checkouts of `code.rev`, and what the planner refuses."""

from pathlib import Path

import pytest

from bench.core.errors import InputError
from bench.executors.local.environments import _identity
from bench.host.git import describe_commits
from bench.sweep.store.checkouts import prepare_checkout
from repositories import OWN_LOADER, Repository
from support import planned


@pytest.fixture
def repository(tmp_path, monkeypatch):
    made = Repository(tmp_path / "my project")
    made.commit_pace(8)
    monkeypatch.chdir(made.path)
    monkeypatch.setenv("BENCH_CACHE", str(tmp_path / "cache"))
    return made


def checkouts(revisions, said=None):
    codes = [cell.config.code for cell in planned(f"code.rev={revisions}", *OWN_LOADER).cells]
    for code in codes:
        prepare_checkout(code, print if said is None else said.append)
    return [Path(code.workdir) for code in codes]


def test_a_submodule_is_at_the_commit_that_each_side_names(repository, tmp_path):
    library = Repository(tmp_path / "library")
    library.commit({"version": "old"})
    repository.git("submodule", "add", "--quiet", str(library.path), "vendor/library")
    repository.git("commit", "-qm", "Add it")
    library.commit({"version": "new"})
    repository.git("submodule", "update", "--quiet", "--remote")
    repository.git("commit", "-qam", "Update it")
    repository.write({"vendor/library/version": "edited", "vendor/library/weights": "w"})
    before = repository.state()
    folders = checkouts("HEAD^,HEAD,worktree")
    versions = [(folder / "vendor/library/version").read_text() for folder in folders]
    assert versions == ["old", "new", "edited"]
    assert (folders[0] / "vendor/library/weights").is_symlink()
    assert repository.state() == before


def test_a_shallow_clone_works_or_says_what_to_fetch(repository, tmp_path, monkeypatch):
    repository.git("submodule", "add", "--quiet", str(repository.path), "inner")
    repository.commit_pace(4)
    repository.git("clone", "--quiet", "--depth=1", repository.path.as_uri(), str(tmp_path / "ci"))
    monkeypatch.chdir(tmp_path / "ci")
    said = []
    assert "20, 4" in (checkouts("HEAD", said)[0] / "pace.py").read_text()
    assert "git submodule update --init" in said[0]
    with pytest.raises(InputError, match=r"no commit 'HEAD~1'.*git fetch --unshallow"):
        checkouts("HEAD~1,HEAD")


def test_untracked_data_is_linked_as_it_is_now(repository):
    repository.commit({"data/README": "tracked", ".gitignore": "data/"})
    repository.git("rm", "-q", "--cached", "data/README")
    repository.git("commit", "-qm", "Stop tracking it")
    repository.write({"data/train/1.jpg": "", "old.bin": ""})
    old, new = checkouts("HEAD^,HEAD")
    assert (old / "data/train").is_symlink() and (new / "data").is_symlink()
    (repository.path / "old.bin").rename("new.bin")
    assert checkouts("HEAD") == [new]
    assert (new / "new.bin").exists() and not (new / "old.bin").is_symlink()


def test_the_working_tree_is_copied_with_its_removals_and_from_a_subfolder(repository, monkeypatch):
    repository.commit({"job/config.yaml": "old"})
    (repository.path / "pace.py").unlink()
    repository.write({"job/config.yaml": "new", "job/helper.py": ""})
    monkeypatch.chdir("job")
    (folder,) = checkouts("worktree")
    assert folder.name == "job" and not (folder / "../pace.py").exists()
    repository.write({"job/config.yaml": "newer"})
    assert (folder / "config.yaml").read_text() == "new" and (folder / "helper.py").exists()
    assert (checkouts("worktree")[0] / "config.yaml").read_text() == "newer"
    assert "lacks your uncommitted changes" in planned("code.rev=HEAD", *OWN_LOADER).notes[-1]


def test_whole_paths_and_links_into_the_repository_lead_to_the_checkout(repository):
    tracked = repository.path / "conf/pace.txt"
    (repository.path / "tracked link").symlink_to(tracked)
    repository.git("add", "tracked link")
    repository.commit({"conf/pace.txt": "old"})
    repository.commit({"conf/pace.txt": "new"})
    (repository.path / "untracked link").symlink_to("conf/pace.txt")
    repository.write({"data/1.jpg": ""})
    (old,) = checkouts("HEAD^")
    assert [(old / f"{kind} link").read_text() for kind in ("tracked", "untracked")] == ["old"] * 2
    code = planned("code.rev=HEAD^", *OWN_LOADER).cells[0].config.code
    assert code.in_checkout(f"--config={tracked}") == f"--config={old}/conf/pace.txt"
    assert code.in_checkout(data := f"{repository.path}/data") == data


def test_commits_are_compared_wherever_they_are_typed(repository):
    repository.commit_pace(4)
    plan = planned("batch_size=8,16", "code.rev=HEAD^,HEAD", "sweep.fail_if_slower=5%", *OWN_LOADER)
    assert (plan.design.compare, plan.design.budget_sec) == ("code.rev", 300)


def test_ancestors_leave_out_other_branches(repository):
    first = repository.git("rev-parse", "HEAD")
    side = repository.commit_pace(4, message="On a branch: slow")
    repository.git("checkout", "--quiet", first)
    repository.commit_pace(5)
    last = repository.commit_pace(6)
    found = describe_commits(repository.path, [last, side, first, "0" * 39 + "1"])
    assert found[side] == ("On a branch: slow", {first}) and found[last].ancestors == {first}
    assert len(found) == 3 and next(iter(found)) == first


def test_commits_share_an_environment_unless_their_requirements_differ(repository):
    repository.commit({"requirements.txt": "-r more.txt", "more.txt": "pillow==10"})
    repository.commit_pace(4)
    repository.commit({"more.txt": "pillow==11"})
    checkouts(revisions := "HEAD~2,HEAD~1,HEAD")
    plan = planned(f"code.rev={revisions}", "env.requirements=[requirements.txt]", *OWN_LOADER)
    first, second, third = (_identity(cell.config.requirements[0]) for cell in plan.cells)
    assert first == second != third


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["code.rev=nosuch", *OWN_LOADER], "has no commit 'nosuch'"),
        (["code.rev=--all", *OWN_LOADER], "has no commit '--all'"),
        (["code.rev=HEAD"], "none of your code would run"),
        (["sweep.fail_if_slower=5%"], "needs two cells"),
        (["label=a,b", "sweep.fail_if_slower=5"], "Write it as in 5%"),
        (["label=a,b", "sweep.fail_if_slower=5%", "sweep.metric=steps"], "cannot be gated"),
    ],
)
def test_bad_input_is_refused(repository, words, message):
    with pytest.raises(InputError, match=message):
        planned(*words)
