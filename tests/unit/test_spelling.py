"""Files and overrides mean the same however they are spelt, or are refused with their place."""

import pytest
import yaml

from bench.bencher.experiment import Target, convert
from bench.core.errors import InputError
from bench.sweep.plan.input.overrides import tidied
from bench.sweep.plan.input.user_files import UserFolder
from bencher_files import write_bencher
from support import PARTS, QUICK, Project, planned

EXPERIMENT = """\
# @package _global_
defaults:
  - override /optimizer: adam
batch_size: 10
compile: true
label: '2.10'
optimizer:
  lr: 0.001
measure:
  steps: 1000
  epochs: null
hydra:
  sweeper:
    params:
      aug_load: 0,12
"""


def write(folder, content, name="experiment/e.yaml"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return [str(folder)]


def read(folder, content):
    found = UserFolder("user", *write(folder, content)).load_config("experiment/e")
    return found.config, found.header


def respelt(*pairs):
    text = EXPERIMENT
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    return text


@pytest.mark.parametrize(
    "content",
    [
        EXPERIMENT.replace("\n", "\r\n").encode("utf-8-sig"),
        EXPERIMENT.encode("utf-16"),
        f"---\n# Mine.\n{EXPERIMENT}",
        respelt("# @package _global_\n", "# Mine.\n" * 99).replace("\n", "\r\n"),
        *(respelt("true", word) for word in ("True", "YES", "on", "1", "'true'")),
        *(respelt("size: 10", f"size: {word}") for word in ("010", "10.0", "1e1", "+10", '"10"')),
        *(respelt("0.001", word) for word in ("1e-3", "1E-03", ".001", "'1e-3'")),
        *(respelt(" null", word) for word in ("", " ~", " NULL", " None")),
        respelt("1000", "1_000", "'2.10'", "2.10"),
        respelt("optimizer:\n  lr", "optimizer.lr", "hydra:\n  sweeper:", "hooks:\nhydra.sweeper:"),
        respelt(
            "defaults:\n  - override /optimizer: adam",
            "optimizer: adam",
            "optimizer:\n  lr",
            "optimizer.lr",
        ),
    ],
    ids=lambda content: None,
)
def test_other_spellings_of_a_file_mean_the_same(tmp_path, content):
    assert read(tmp_path, content) == read(tmp_path, EXPERIMENT)


def test_a_file_and_the_command_line_give_the_same_plan(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write(tmp_path / "my conf, é", EXPERIMENT.encode("utf-8-sig"), "experiment/é.yml")
    words = "optimizer=adam batch_size=1e1 compile=Yes label=2.10 optimizer.lr=1e-3"
    typed = planned(
        *words.split(), "measure.steps=1_000", "measure.epochs=None", "aug_load=0, 12\r"
    )
    assert planned("experiment=é", config_dirs=["~/my conf, é"]).cells == typed.cells
    config = typed.cells[1].config
    assert (config.batch_size, config.label, config.aug_load) == (10, "2.10", 12)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("batch_size=032,64.0,0x80", "batch_size=32,64,128"),
        ("compile=OFF,y", "compile=false,true"),
        ("precision=BF16", "precision=bf16"),
        ("loader.workers=~", "loader.workers=null"),
        ("loader.cache=none,null", "loader.cache='none',null"),
        ("label=é,a (b),1e3,None", "label='é','a (b)','1e3','None'"),
        ("tracking.uri=postgresql://a/b?c=d&e", "tracking.uri='postgresql://a/b?c=d&e'"),
        ("env.requirements=[torch==2.9.1, numpy<2]", "env.requirements=['torch==2.9.1','numpy<2']"),
        ("+loader.options.x=é,1e-3", "+loader.options.x='é',1e-3"),
        ("+loader.options.x=No,on,~", "+loader.options.x=false,true,null"),
        ("+sagemaker.environment.A=on", "+sagemaker.environment.A=on"),
        ("env.requirements=[torch>=2,<3,a]", "env.requirements=['torch>=2,<3',a]"),
        ("tracking.uri=~", "tracking.uri=null"),
        ("tracking.uri=sqlite:///a, b/m.db", "tracking.uri='sqlite:///a, b/m.db'"),
        ("seed=range(1,3)", "seed=range(1,3)"),
    ],
)
def test_other_spellings_of_an_override(typed, meant):
    assert tidied([typed, meant]) == [meant] * 2


def test_a_path_may_hold_anything_unless_it_could_also_be_two(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("[1] O'Neil's, é (2)", "a", "b", "a,b"):
        (tmp_path / name).mkdir()
    paths = ["[1] O'Neil's, é (2)", "~/[1] O'Neil's, é (2)/", "a/../[1] O'Neil's, é (2)"]
    for path in paths:
        (cell,) = planned("dataset=folder", f"dataset.path={path}").cells
        assert cell.config.dataset.path == str(tmp_path / paths[0])
    with pytest.raises(InputError, match="is one path, and also 2"):
        tidied(["dataset.path=a,b"])


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("optimizer.lr=0,01", "one number or several"),
        ("dataset.count=1.000", "two ways"),
        ("batch_size=8,", "comma with no value"),
        ("compile=2", "true or false"),
        ("dataset.path=~nobody-here/a", "no user's home"),
        ("loder=dali-cpu,cached", "Did you mean loader"),
        ("hydra/luancher=local", "Did you mean hydra/launcher"),
        ("+experimant=augmentation", "Did you mean experiment"),
        ("loader=DALI-CPU", "Did you mean dali-cpu"),
        ("data_source.cache=none", "cold, warm"),
        ("aug_load=1000000000", "at most 1000"),
        (f"+model.options.a={'[' * 5000}", "nested more than 32"),
    ],
    ids=lambda text: text[:30],
)
def test_an_override_that_is_unclear_or_too_large_is_refused(typed, said):
    with pytest.raises(InputError, match=said):
        planned(typed)


BOMB = "a0: &a0 [1, 1, 1, 1]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)
)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (
            respelt("compile: true", "batch_size: 9"),
            "line 5: batch_size is given twice, first on line 4",
        ),
        (f"{EXPERIMENT}optimizer.lr: 1\n", "line 16: optimizer.lr is given twice, first on line 8"),
        (f"{EXPERIMENT}optimizer: sgd\n", "line 16: optimizer is given twice"),
        (
            respelt("steps:", "setps:"),
            "line 10: There is no key measure.setps. Did you mean measure.steps",
        ),
        (
            respelt("size: 10", "size: 8,16"),
            "line 4: batch_size must be a whole number.*To sweep it",
        ),
        (respelt("size: 10", "size: [8, 16]"), "line 4: batch_size must be.*To sweep it"),
        (respelt("size: 10", "size: 1:30"), "line 4: batch_size must be a whole number"),
        (respelt("size: 10", "size:"), "line 4: batch_size must be a whole number"),
        (respelt("  lr", "\tlr"), "line 8: .*Use spaces"),
        (respelt("2.10", "é").encode("cp1252"), "line 6: .*Save it as UTF-8"),
        (f"{EXPERIMENT}---\nseed: 2\n", "line 2 or 16: .*another document"),
        ("", "sets nothing"),
        ("#" * 1_000_001, "is over 1 MB"),
        (f"a: {'[' * 100_000}", "line 1: it is nested more than 32 deep"),
        ("plots: {a: {y: lr}}\nplots.a.x: step", "line 2: plots.a.x is given twice"),
        ("a: &a [*a]", "line 1: .a stands within itself"),
    ],
    ids=lambda value: None if len(value) > 90 else value[:40],
)
def test_a_file_that_is_unclear_or_too_large_is_refused_with_its_line(tmp_path, content, said):
    with pytest.raises(InputError, match=rf"e\.yaml,? {said}"):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("seed=range(0,1000000000)", "more than 20000"),
        ("seed=shuffle(range(0,1000000000))", "more than 20000"),
        ("optimizer.lr=range(0,1,0)", "more than 20000"),
        ("seed=range(0,9000) batch_size=range(1,9000)", "20000"),
        ("+experiment=e", "line 6: with its aliases, the file has over 100000 values"),
    ],
)
def test_what_would_explode_is_refused_under_a_cap_on_memory_and_time(project, typed, said):
    write(project.path / "mine", BOMB)
    capped = "faults.cap(more_mb=500, cpu_seconds=20)"
    assert said in project.run(*typed.split(), "--config-dir=mine", code=2, prelude=capped).stderr


def test_other_spellings_of_a_bencher_file_mean_the_same(tmp_path):
    path = write_bencher(tmp_path, values={"batch_size": 10, "prefetch_first": True})
    text, before = path.read_text(), convert(path, Target())
    for old, new in {"size: 10": "size: 010", "first: true": "first: 'Yes'", " null": " ~"}.items():
        assert old in text
        text = text.replace(old, new)
    path.write_text(text.replace("repeat: 3", "repeat: 3e0"))
    assert convert(path, Target()) == before
    for word, meant in {"off": "none", "MEM": "memory", "/tmp/a": "disk"}.items():
        (folder := tmp_path / meant).mkdir()
        path = write_bencher(folder, values={"cache": word})
        assert yaml.safe_load(convert(path, Target())[1])["loader"]["cache"] == meant


def test_what_is_shadowed_or_repeated_is_pointed_out(tmp_path):
    one, two = (write(tmp_path / name, "seed: 2") for name in ("one", "two"))
    with pytest.raises(InputError, match=r"two/experiment/e.yaml has the name of .*one/experiment"):
        planned(config_dirs=one + two)
    with pytest.raises(InputError, match="name of a built-in option"):
        planned(config_dirs=write(tmp_path / "two", "", "hydra/launcher/local.yml"))
    repeated, ignored = planned(
        "seed=1", "seed=2", config_dirs=write(tmp_path, "", "config.yaml")
    ).notes
    assert "the last counts" in repeated and f"{tmp_path}/config.yaml is ignored" in ignored


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("show --jsno", "Did you mean --json"),
        ("--dry-run", "Did you mean dry_run=true"),
        ("--batch-size 8", "written KEY=VALUE"),
        ("-m diagnoze latest --compare a", "Did you mean diagnose"),
        ("data inspetc", "Did you mean inspect"),
    ],
)
def test_a_misspelt_flag_or_command_suggests_the_nearest(project, line, said):
    assert said in project.run(*line.split(), code=2).stderr


def test_a_sweep_runs_in_a_folder_of_any_name_with_its_flag_anywhere(new_project, tmp_path):
    project = Project(tmp_path / "my study, é (1) #2 100%", new_project().forks)
    (project.path / "outputs").mkdir(parents=True)
    (new_project().path / "outputs/mlflow.db").rename(project.path / "outputs/mlflow.db")
    (project.path / "a, b.py").write_text(PARTS.read_text())
    sweep = project.json(*QUICK, "-m", "loader.factory=a, b.py:Loader", "sweep.rounds=1", "-m\r")
    assert project.mlflow().list_artifacts(sweep["trials"][0]["run_id"])
    assert project.json("-m", "rerun", "latest", "-m", "-y", "dry_run=yes")["dry_run"]


def test_an_ascii_locale_garbles_no_file_and_stops_no_table(project):
    path = write_bencher(project.path)
    path.write_text(f"{path.read_text()}\nunknown_é: 1\n")
    plain = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    assert "unknown_é" in project.run("bencher", path, "--convert", env=plain).stdout
    assert "1 cell ? 3 rounds" in project.run("dry_run=true", env=plain).stdout
