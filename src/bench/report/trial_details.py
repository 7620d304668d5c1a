"""One trial in the terminal."""

from rich.console import Console

from bench.analysis.trial import TrialResult
from bench.analysis.warnings import trial_warnings
from bench.report.console import make_table, plain, print_table, print_text
from bench.report.numbers import significant
from bench.report.sweep_notes import log_excerpt
from bench.sweep.store.runs import SHORT_ID, Runs
from bench.sweep.store.sweep_folder import SweepFolder


def print_trial(console: Console, sweep: SweepFolder, trial: TrialResult) -> None:
    runs, spec = Runs.read(sweep), trial.spec
    console.print(f"Trial {runs.trial_id(spec.index) or spec.index}", style="bold")
    emulated = " (emulated)" if trial.emulated else ""
    sweep_id = runs.sweep_id(sweep)[:SHORT_ID]
    console.print(
        plain(f"{spec.cell}, round {spec.round} of sweep {sweep_id}: {trial.status}{emulated}")
    )
    if trial.reason:
        print_text(console, trial.reason + log_excerpt(trial, sweep))
    for caveat in trial_warnings(trial):
        print_text(console, f"Warning: {caveat.message}")
    metrics = {
        k: v if isinstance(v, int) else significant(v) for k, v in sorted(trial.metrics.items())
    }
    environment = {k: v for k, v in trial.environment.items() if not isinstance(v, (dict, list))}
    environment |= trial.environment.get("packages", {}) | (trial.environment.get("git") or {})
    if trial.digest:
        metrics["digest"] = trial.digest
    for heading, values in (
        ("metric", metrics),
        ("param", trial.params),
        ("environment", environment),
    ):
        table = make_table(heading, "value")
        for key, value in values.items():
            if value is not None:
                table.add_row(plain(key), plain(str(value)))
        if table.row_count:
            console.print()
            print_table(console, table)
    console.print(plain(f"\nFiles: {sweep.trial(spec.index).path}"), soft_wrap=True)
