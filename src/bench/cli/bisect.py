"""`bisect`: the command, and its answer in words and JSON."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from bench.cli.output import print_fields
from bench.cli.parsing import add_overrides, parser_with_examples
from bench.core.errors import HaltedError
from bench.host.git import SHORT_COMMIT, git, subject_of
from bench.report.change import change_sentences, percent, what_changed
from bench.report.console import print_document, say
from bench.report.document import Answer, Block, Items, Table, Text
from bench.report.limits import warning_summaries
from bench.report.numbers import listed, qualified, ratio_and_interval
from bench.sweep.control.bisect import Bisection, Step, bisect
from bench.sweep.store.runs import SHORT_ID, id_of

_EXAMPLES = """\
examples:
  bench bisect v1.2 HEAD -- python train.py
  bench bisect v1.2 HEAD sweep.metric=memory loader=custom loader.factory=data.py:build

Each comparison takes up to sweep.budget (5m). If it is stopped, the same command goes on.
"""
_GO_ON = "Run the same command again to go on."


def main(arguments: list[str]) -> int:
    parser = parser_with_examples("bisect", _EXAMPLES)
    parser.add_argument("good", metavar="GOOD", help="a commit that is fast")
    parser.add_argument("bad", metavar="BAD", help="a later one that is slow")
    add_overrides(parser)
    options = parser.parse_intermixed_args(arguments)
    for word in (options.good, options.bad):
        if "=" in word:
            parser.error("give the two commits first, as in `bisect v1.2 HEAD -- python train.py`")
    try:
        with contextlib.redirect_stdout(sys.stderr):
            found = bisect(options.good, options.bad, options.overrides, options.config_dir)
    except HaltedError as error:
        say(f"bench: {error} {_GO_ON}")
        return 1
    except KeyboardInterrupt:
        say(f"Stopped. {_GO_ON}")
        raise
    if options.json:
        print_fields(
            first_slow=found.first_slow,
            outcome=found.outcome,
            answer=" ".join(_sentences(found)),
            limits=_warnings(found),
            candidates=found.candidates,
            good=found.commits[0],
            bad=found.commits[-1],
            steps=list(map(_step_json, found.steps)),
        )
    else:
        print_document(_document(found), blank_line_first=True)
    return 3 if found.outcome == "unsure" else 0


def _step_json(step: Step) -> dict[str, Any]:
    return {
        "baseline": step.baseline,
        "commit": step.commit,
        "sweep_id": id_of(step.sweep) if step.sweep else None,
        "skipped": step.comparison is None,
        "comparison": asdict(step.comparison) if step.comparison else None,
    }


def _document(found: Bisection) -> Iterator[Block]:
    yield Answer(_sentences(found))
    table = Table(["commit", "against", "ratio [95% interval]", "sweep"])
    for step in found.steps:
        ratio = ratio_and_interval(step.comparison) if step.comparison else "skipped"
        sweep = id_of(step.sweep)[:SHORT_ID] if step.sweep else ""
        table.add(_short(step.commit), _short(step.baseline), ratio, sweep)
    yield table
    if found.outcome in ("found", "among_skipped") and (last := found.steps[-1].sweep):
        yield from what_changed(last.read())
    yield Items(_warnings(found))
    yield Text("See a comparison: python -m bench show SWEEP")


def _warnings(found: Bisection) -> list[str]:
    """Of the comparison that the answer rests on."""
    sweep = found.steps[-1].sweep
    return [*warning_summaries(sweep.read()), *sweep.manifest.notes] if sweep else []


def _sentences(found: Bisection) -> list[str]:
    cell = found.steps[0].cell
    lines = list(_of_ends(found) if found.confirmation is None else _of_search(found))
    lines[-1] = qualified(lines[-1], bool(cell and cell.emulated))
    return lines


def _of_ends(found: Bisection) -> Iterator[str]:
    ends = found.steps[0]
    assert ends.sweep
    result = ends.sweep.read()
    limit = result.design.threshold or 0
    if found.outcome == "no_difference" and ends.loss() < -limit and ends.loss_bounds()[1] < 0:
        yield "The later end is the better one, so there is no loss to find."
    elif found.outcome == "no_difference":
        yield f"The ends do not differ: a loss of more than {percent(limit)} is ruled out."
    elif ends.comparison:
        yield "Cannot tell whether the ends differ. Raise sweep.budget, or use a quieter machine."
    else:
        yield "The ends cannot be compared. Give two commits that both run."
    yield change_sentences(result)[1]


def _of_search(found: Bisection) -> Iterator[str]:
    ends, last = found.steps[0], found.steps[-1]
    assert ends.comparison and ends.cell
    commit, parent = _short(last.commit), _short(last.baseline)
    subject = subject_of(found.repository, last.commit)
    if found.outcome == "found":
        yield f"The first slow commit is {commit}: {subject}"
    elif found.outcome == "among_skipped":
        names = listed(list(map(_short, found.candidates)), most=6)
        yield f"The loss came with one of {names}. All but the last could not be measured."
    elif found.outcome == "gradual":
        yield f"The loss came gradually. It is half way at {commit}, which brings little of it."
    else:
        yield f"Cannot tell. The search led to {commit}, but a fresh comparison did not confirm it."
    if last.comparison:
        what = ends.cell.spec.design.metric or "speed"
        yield (
            f"{commit} has {ratio_and_interval(last.comparison)} the {what} of {parent}. From end "
            f"to end it is {ratio_and_interval(ends.comparison)}."
        )
    if found.outcome == "unsure":
        yield "Raise sweep.budget, or use a quieter machine."
    if found.outcome != "found":
        return
    if last.loss_bounds()[1] < ends.loss_bounds()[0]:
        yield f"That is only part of the loss. For the rest, bisect to {parent} and from {commit}."
    if len(parents := git(found.repository, "rev-parse", f"{last.commit}^@").split()) > 1:
        yield f"It is a merge. To look within its branch, bisect up to {_short(parents[1])}."


def _short(commit: str) -> str:
    return commit[:SHORT_COMMIT]
