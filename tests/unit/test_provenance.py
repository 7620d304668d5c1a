"""What is concluded from the modules and packages that trials imported."""

import dataclasses
from pathlib import PurePath

import pytest

from bench.analysis.between import contrast
from bench.analysis.provenance import changed_between_cells, changed_between_rounds, same_source
from bench.analysis.sweep import reduce_sweep
from bench.analysis.trial import Caveat, TrialResult
from bench.core.config import EnvConfig, TrialConfig
from bench.host.packages import Packages
from bench.report.contrast import _conclusion, _differences, _notes, _warnings
from made_up import result_of
from support import make_spec


def trial(files, paths=(), axes=None, cell=0, round_=0, sweep="k", used=None, unused=None):
    """`files` has a hash for each, `used` a version and a hash, and `unused` a version."""
    config = TrialConfig(env=EnvConfig(paths=list(paths)))
    config.dataset.name = "sample"
    config.dataset.impl = {"option": "sample"}
    spec = make_spec(axes or {"env.paths": str(list(paths))}, cell, round_, config)
    used = used or {"codec": ("1.0", "a")}
    environment = {
        "host": "h",
        "paths": list(paths),
        "modules": [{"name": PurePath(f).stem, "file": f, "hash": h} for f, h in files.items()],
        "imported": [{"name": n, "version": v, "hash": h} for n, (v, h) in used.items()],
        "installed": {name: version for name, (version, _) in used.items()} | (unused or {}),
    }
    result = TrialResult(dataclasses.replace(spec, sweep_key=sweep), {}, "finished")
    result.metrics, result.environment = {"samples_per_sec": 100 + round_}, environment
    return result


def code_of(caveat):
    return caveat and caveat.code


@pytest.mark.parametrize(
    ("first", "second", "code"),
    [
        ({"/old/lib.py": "1"}, {"/new/lib.py": "2"}, None),
        ({"/old/a.py": "1", "/old/b.py": "2"}, {"/new/a.py": "2", "/new/b.py": "1"}, None),
        ({"/here/lib.py": "1"}, {"/here/lib.py": "1"}, "same_source"),
        ({}, {}, "same_source"),
        ({"/old/lib.py": "1"}, {"/here/lib.py": "2"}, "paths_unused"),
        ({"/old/lib.py": "1"}, {"/new/lib.py": "1"}, "identical_source"),
    ],
)
def test_cells_that_were_meant_to_differ(first, second, code):
    old, new = trial(first, ["/old"]), trial(second, ["/new"], cell=1)
    assert code_of(same_source([old], [new])) == code
    assert [caveat.code for caveat in reduce_sweep([old, new]).warnings] == ([code] if code else [])


@pytest.mark.parametrize(
    ("folders", "hashes", "withheld"),
    [
        (("old", "new"), "12", None),
        (("here", "here"), "11", "same_source"),
        (("old", "new"), "1e", "environment_changed"),
    ],
)
def test_no_verdict_is_given_on_code_that_did_not_run(folders, hashes, withheld):
    """The file with the hash `e` is edited after each round."""
    trials = [
        trial({f"/{folders[n]}/a.py": hashes[n].replace("e", str(round_))}, [path], None, n, round_)
        for n, path in enumerate(("/old", "/new"))
        for round_ in range(3)
    ]
    result = reduce_sweep(trials)
    (found,) = result.comparisons
    assert (code_of(found.withheld), found.verdict is None) == (withheld, bool(withheld))
    assert [caveat.code for caveat in result.warnings] == ([withheld] if withheld else [])


def test_copies_are_the_same_source_if_the_file_that_differs_was_passed_over():
    old, new = trial({"/old/lib.py": "1"}, ["/old"]), trial({"/new/lib.py": "1"}, ["/new"])
    new.reported.append(Caveat("file_not_imported", ""))
    assert code_of(same_source([old], [new])) == "same_source"


def test_the_same_source_is_no_news_where_none_other_was_asked_for():
    files = {"/lib/a.py": "1"}
    small, large = (trial(files, ["/lib"], {"batch_size": size}) for size in "48")
    assert same_source([small], [large]) is None
    # Two checkouts, with a commit between them that touched no module.
    before, after = (trial({f"/{n}/a.py": "1"}, [f"/{n}"], sweep=n) for n in ("one", "two"))
    assert same_source([before], [after]) is None


def test_environments_that_differ_only_in_what_was_not_imported():
    def cells(*versions):
        return [[trial({}, axes={"env.python": str(n)}, **v)] for n, v in enumerate(versions)]

    unused = cells({"unused": {"x": "1"}}, {"unused": {"x": "2"}})
    assert code_of(same_source(*unused)) == "identical_source"
    assert same_source(*cells({"used": {"x": ("1", "a")}}, {"used": {"x": ("2", "b")}})) is None
    assert same_source(*cells({"used": {"x": ("1", "a")}}, {"used": {"y": ("1", "a")}})) is None


@pytest.mark.parametrize(
    ("files", "packages", "named"),
    [
        ({"/p/helper.py": "1"}, {}, None),
        ({"/p/helper.py": "1", "/p/late.py": "1"}, {"unused": {"other": "2"}}, None),
        ({"/p/helper.py": "2"}, {}, "helper.py"),
        ({"/p/helper.py": "1"}, {"used": {"codec": ("2.0", "b")}}, "package codec"),
        ({"/p/helper.py": "1"}, {"used": {"codec": ("1.0", "b")}}, "package codec"),
    ],
)
def test_a_change_during_a_sweep_is_named(files, packages, named):
    first = trial({"/p/helper.py": "1"})
    of_rounds = changed_between_rounds([first, trial(files, round_=1, **packages)])
    of_cells = changed_between_cells([first], [trial(files, cell=1, **packages)])
    if named:
        assert f"{named} changed between rounds 1 and 2" in of_rounds.message
        assert f"{named} changed between the trials" in of_cells.message
    else:
        assert (of_rounds, of_cells) == (None, None)
    assert changed_between_cells([first], [trial(files, sweep="later", **packages)]) is None


def test_a_file_that_one_trials_workers_imported_in_two_states():
    torn = trial({"/p/helper.py": "1"})
    torn.environment["modules"].append({"name": "helper", "file": "/p/helper.py", "hash": "2"})
    assert "helper.py changed during round 1" in changed_between_rounds([torn]).message


def compared(first, second):
    found = contrast(reduce_sweep(first), reduce_sweep(second))
    return [row[0] for row in _differences(found).rows], " ".join(_notes(found)), found


def test_compare_shows_what_was_imported_and_counts_the_rest():
    before = trial({"/p/helper.py": "1"}, unused={"other": "1"})
    edited = trial({"/q/helper.py": "2"}, used={"codec": ("2.0", "b")}, unused={"other": "2"})
    names, notes, _ = compared([before], [edited])
    assert names == ["code of helper.py", "codec"]
    assert notes == "Not shown: 1 changed package that no trial imported."
    rebuilt = trial({"/q/helper.py": "1"}, used={"codec": ("1.0", "b")}, unused={"other": "1"})
    assert compared([before], [rebuilt])[:2] == (["codec"], "")


def test_compare_calls_the_same_only_what_it_compared():
    files = {"/p/helper.py": "1"}
    assert "imported code, imported packages" in compared([trial(files)], [trial(files)])[1]
    old = trial(files)
    old.environment = {"host": "h"}
    names, notes, _ = compared([old], [trial(files)])
    assert names == [] and "imported" not in notes and "not recorded in both" in notes
    _, notes, found = compared([trial(files)], [trial(files), trial({"/p/helper.py": "2"})])
    assert "the same" not in notes and "In B" in dict(_warnings(found))["environment_changed"]


@pytest.mark.parametrize(
    ("others", "opening"),
    [
        ({"b": [100, 101, 99]}, "Passed: no cell"),
        ({}, "Passed for only 1 of 2 cells"),
        ({"c": [1, 1, 1]}, "Passed for only 1 of 3 cells"),
    ],
)
def test_a_gate_says_when_it_passed_only_some_cells(others, opening):
    steady = [100, 100.1, 99.9]
    first, second = result_of({"a": steady, "b": steady}), result_of({"a": steady} | others)
    assert _conclusion(contrast(first, second, threshold=0.1), "A", "B").startswith(opening)


def test_a_package_is_known_by_its_files_whatever_its_name(tmp_path):
    for name, record in (("Py_Yaml-6.0", "yaml/__init__.py"), ("other-1", "other.py")):
        (tmp_path / f"{name}.dist-info").mkdir()
        (tmp_path / f"{name}.dist-info/RECORD").write_text(f"{record},sha256=a,1\n")
    packages = Packages([str(tmp_path)])
    assert {"py-yaml": "6.0", "other": "1"}.items() <= packages.versions().items()
    held = packages.holding([f"{tmp_path}/yaml/__init__.py"], [str(tmp_path)])
    assert [(package["name"], package["version"]) for package in held] == [("py-yaml", "6.0")]
