"""What a sweep is for: comparing its cells, or one of the studies that a command runs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Study:
    # As `module:function`. It takes the sweep's result, and returns the study's `Findings`.
    findings: str | None = None
    # Whether its trials give a throughput.
    is_timed: bool = True
    # Whether its cells are the stages of one configuration, and not alternatives to choose from.
    measures_stages: bool = False
    # Whether a setting that some cells fail with is one of its findings, and so no error.
    expects_failures: bool = False
    # Whether to warn of too many workers, reads from RAM and an idle GPU. A diagnosis accounts
    # for these itself, and a search tries many workers on purpose.
    warns_of_settings: bool = True
    # Its trials are short, and read only the start of their order. With one order for all, each
    # would find in RAM what the one before had read.
    gives_each_trial_a_seed: bool = False
    # What to tell someone who tries to resume it, if it cannot be.
    why_not_resumable: str | None = None


# By the name that specs store. A plain sweep has none.
STUDIES = {
    None: Study(),
    "check": Study(
        findings="bench.report.studies.check:findings", is_timed=False, warns_of_settings=False
    ),
    "diagnose": Study(
        findings="bench.report.studies.diagnosis:findings",
        measures_stages=True,
        warns_of_settings=False,
        gives_each_trial_a_seed=True,
    ),
    "search": Study(
        findings="bench.report.studies.tuning:of_search",
        expects_failures=True,
        warns_of_settings=False,
        gives_each_trial_a_seed=True,
        why_not_resumable="A search cannot go on. Run `tune` again, with a larger --budget if "
        "need be.",
    ),
    "confirm": Study(
        findings="bench.report.studies.tuning:of_confirmation", gives_each_trial_a_seed=True
    ),
}
