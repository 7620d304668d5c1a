"""What `check`, `diagnose` and `tune` found, in words, tables and JSON."""

from bench.analysis.sweep import SweepResult
from bench.report.studies import check, diagnosis, tuning
from bench.report.studies.findings import Findings

_BY_STUDY = {
    "check": check.findings,
    "diagnose": diagnosis.findings,
    "search": tuning.of_search,
    "confirm": tuning.of_confirmation,
}


def findings_of(result: SweepResult) -> Findings:
    found = _BY_STUDY.get(str(result.study), lambda _: Findings())(result)
    return found if result.study == "check" else check.with_marks(found, result)
