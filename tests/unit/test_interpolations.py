"""`${...}`, aliases and the habits that Hydra's templates bring into experiment files."""

import pytest

from bench.core.errors import InputError
from bench.sweep.plan.hydra_app import config_text
from support import QUICK, planned

OPTIONS = "loader: custom\nloader.options:\n"


def folder_with(path, text, name="experiment/e.yaml"):
    (path / name).parent.mkdir(parents=True, exist_ok=True)
    (path / name).write_text(text)
    return [str(path)]


def plan_of(path, text, *overrides):
    return planned(*QUICK, "+experiment=e", *overrides, config_dirs=folder_with(path, text))


def chain(value, first="x", levels=30):
    lines = [f"  a{n + 1}: {value.replace('@', f'a{n}')}" for n in range(levels)]
    return OPTIONS + "\n".join([f"  a0: {first}", *lines])


TOO_LARGE = {
    "text": chain("${.@}${.@}${.@}"),
    "empty": chain("${.@}${.@}", first="''"),
    "lists": chain("['${..@}', '${..@}']"),
    "resolver": chain("${oc.select:.@}${oc.select:.@,none}"),
    "computed keys": chain("${.${oc.select:absent,@}}" * 2),
    "long text": chain("${.@}" * 10, first="x" * 50_000, levels=2),
    "cycle": OPTIONS + "  a: ['${..b}']\n  b: ['${..a}']",
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_references_that_multiply_are_refused_with_their_key(tmp_path, name):
    with pytest.raises(InputError, match=r"^loader\.options\.a\d*: with its \$\{\.\.\.\} written"):
        plan_of(tmp_path, TOO_LARGE[name])


def test_so_are_typed_ones_that_only_one_cell_has():
    words = [f"+loader.options.a{n + 1}=${{.a{n}}}${{.a{n}}}" for n in range(1, 8)]
    words += ["+loader.options.a0=" + "x" * 20_000]
    assert len(planned(*QUICK, *words, "+loader.options.a1=x,y").cells) == 2
    with pytest.raises(InputError, match="written out"):
        planned(*QUICK, *words, "+loader.options.a1=x,${.a0}")


def test_references_within_each_other_have_a_limit_too(tmp_path):
    with pytest.raises(InputError, match=r"line 1: its .* is nested more than 32 deep"):
        plan_of(tmp_path, "label: " + "${oc.select:" * 200 + "x" + "}" * 200)


def test_a_short_chain_is_resolved(tmp_path):
    (cell,) = plan_of(tmp_path, chain("${.@}${.@}", levels=6)).cells
    assert cell.config.loader.options["a6"] == "x" * 64


def test_aliases_of_a_long_text_count_with_its_length(tmp_path):
    text = f"  a: &a [{'x' * 100_000}]\n  b: [{'*a, ' * 2000}]"
    with pytest.raises(InputError, match="line 4: with its aliases, the file is over 1 MB"):
        plan_of(tmp_path, OPTIONS + text)


def test_hydras_resolver_gives_each_cell_its_own_values(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "label: ${hydra:runtime.cwd}/${hydra:runtime.choices.determinism}\n"
    text += "hydra.sweeper.params:\n  +loader.options.in: ${hydra:job.name}"
    cells = plan_of(tmp_path, text, "determinism=seeded,strict").cells
    assert [cell.config.label for cell in cells] == [f"{tmp_path}/seeded", f"{tmp_path}/strict"]
    assert cells[0].config.loader.options == {"in": "bench"}


@pytest.mark.parametrize(
    ("key", "said"), [("runtime.output_dir", "context.folder"), ("runtime.cdw", "Hydra has no")]
)
def test_what_hydra_cannot_know_is_not_made_up(key, said):
    with pytest.raises(InputError, match=rf"^label: .* resolved\. (?!InputError).*{said}"):
        planned(f"label=${{hydra:{key}}}")


@pytest.mark.parametrize(
    ("text", "typed"),
    [
        ("hydra:\n  sweep:\n    dir: logs/${now:%Y}", "hydra.sweep.dir=logs"),
        ("hydra.run.dir: logs", "hydra.run.dir=logs"),
        ("hydra/sweeper: optuna", "hydra/sweeper=optuna"),
        ("hydra: {sweeper: {n_trials: 4}}", "+hydra.sweeper.n_trials=4"),
        (
            "hydra: {sweeper: {n_trials: 4}}\ndefaults:\n  - override /hydra/sweeper: optuna",
            "hydra/sweeper=optuna",
        ),
        ("defaults:\n  - /hydra: mine", "hydra.sweep.subdir=a"),
    ],
)
def test_a_file_gets_the_message_that_typing_would(tmp_path, text, typed):
    folder_with(tmp_path, "sweep:\n  subdir: a", "hydra/mine.yaml")
    with pytest.raises(InputError) as when_typed:
        planned(typed)
    with pytest.raises(InputError, match=r"\.yaml, line \d: ") as in_file:
        plan_of(tmp_path, text)
    assert str(in_file.value).endswith(str(when_typed.value))


def test_mlflows_variable_names_the_experiment_unless_one_is_given(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "/Users/me/${a}, b")
    assert planned().settings.tracking.experiment == "/Users/me/${a}, b"
    assert "experiment: /Users/me/" in config_text("job", [], [])
    assert planned("tracking.experiment=bench").settings.tracking.experiment == "bench"
    assert plan_of(tmp_path, "tracking.experiment: mine").settings.tracking.experiment == "mine"
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "")
    assert planned().settings.tracking.experiment == "bench"
