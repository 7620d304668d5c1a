"""A sweep's answer in a few sentences: which cell is fastest, by how much, and what to do."""

import statistics
from collections import Counter
from collections.abc import Iterator

from bench.analysis.checks import is_unfair, same_work, shuffles_less
from bench.analysis.ranking import Ranking, highest, is_upper_bound, rankings, ratio_of
from bench.analysis.sweep import SLIGHT_WAIT, CellResult, SweepResult, step_is_limit
from bench.report.change import change_sentences, is_about_change
from bench.report.numbers import (
    counted,
    from_to,
    listed,
    mean_and_spread,
    qualified,
    ratio_and_interval,
    rough,
    rough_ratio,
)
from bench.report.settling import next_measurement
from bench.report.studies import findings_of

# With more baselines than this, their rankings are summed up.
_MOST_SPELT_OUT = 2
_NOTABLE_WAIT = 0.1
# The keys that change how fast the batches come or the step runs, and not what is learnt.
_ONLY_SPEED = (
    *("loader", "loader.workers", "loader.prefetch", "loader.pin_memory"),
    *("loader.persistent_workers", "loader.parallel_reads", "loader.parallel_calls"),
    *("dataset.format", "dataset.shard_size", "dataset.gzip", "data_source"),
    *("channels_last", "compile", "cuda_graphs"),
)


def answer(result: SweepResult) -> str:
    return " ".join(sentences(result))


def sentences(result: SweepResult) -> list[str]:
    """Each stands on a line of its own."""
    if own := findings_of(result).sentences:
        return own
    if result.design.metric or is_about_change(result):
        return change_sentences(result)
    if not (top := highest(result)):
        why = "gave a throughput" if result.finished else "finished"
        return [f"There is no answer, since no trial {why}."]
    ranked = rankings(result)
    if not ranked:
        lines = [_speed_of(top, result)]
    elif len(ranked) <= _MOST_SPELT_OUT:
        lines = [_in_words(ranking, with_context=len(ranked) > 1) for ranking in ranked]
    else:
        lines = [_summed_up(ranked), f"{_throughput(top)}, the most of any cell."]
    if advice := " ".join(_what_to_do(result, ranked, top)):
        lines.append(advice)
    lines[-1] = qualified(lines[-1], any(cell.emulated for cell in result.cells if cell.points()))
    return lines


def _throughput(cell: CellResult) -> str:
    text = f"{cell.short_name} ran at {mean_and_spread(cell.points())} {cell.unit}"
    if cell.metric != "tokens_per_sec" and (tokens := cell.points("tokens_per_sec")):
        text += f" ({mean_and_spread(tokens)} tokens/s)"
    return text


def _speed_of(top: CellResult, result: SweepResult) -> str:
    if (measured := sum(bool(cell.points()) for cell in result.cells)) > 1:
        return f"{_throughput(top)}, the most of {measured} cells. None has a measured baseline."
    if (wait := _wait_of(top)) is not None:
        return f"{_throughput(top)}, and waited for data {wait:.0%} of the time."
    return f"{_throughput(top)}."


def _wait_of(cell: CellResult) -> float | None:
    waits = cell.points("data_wait_fraction")
    return statistics.fmean(waits) if waits else None


class _Names:
    """Within a ranking, a cell is named only by what tells it from the others there."""

    def __init__(self, ranking: Ranking) -> None:
        own = ranking.baseline.short_name
        names = [cell.short_name for cell in (*ranking.cells, *ranking.withheld)]
        self._keys = [k for k, v in own.columns.items() if any(n.columns[k] != v for n in names)]
        self.shared_keys = [key for key in own.columns if key not in self._keys]
        self.shared = own.only(self.shared_keys) if self.shared_keys else ""

    def __call__(self, *cells: CellResult) -> str:
        return listed([cell.short_name.only(self._keys) for cell in cells])


def _in_words(ranking: Ranking, with_context: bool) -> str:
    name = _Names(ranking)
    parts = list(_standings(ranking, name)) if len(ranking.cells) > 1 else []
    if ranking.withheld:
        no_verdict = f"{name(*ranking.withheld)} cannot be compared with {name(ranking.baseline)}"
        rest = [f"Of the rest, {parts[0]}", *parts[1:]] if parts else []
        parts = [f"{no_verdict}, and a warning says why.", *rest]
    text = " ".join(parts)
    return f"With {name.shared}, {text}" if with_context and name.shared else text


def _standings(ranking: Ranking, name: _Names) -> Iterator[str]:
    fastest, baseline = ranking.fastest, ranking.baseline
    if ranking.has_winner and fastest is baseline:
        second = ranking.cells[1]
        subject = name(second) if len(ranking.cells) == 2 else f"the next, {name(second)},"
        yield f"{name(fastest)} is fastest: {subject} runs at {_ratio(second)} its speed."
        return
    if ranking.has_winner:
        yield f"{name(fastest)} is fastest: {_ratio(fastest)} as fast as {name(baseline)}."
        return
    leaders = [fastest, *ranking.tied, *ranking.unsure]
    beats_baseline = all(cell is not baseline for cell in leaders)
    if beats_baseline:
        yield f"{name(fastest)} is {_ratio(fastest)} as fast as {name(baseline)}."
    if not ranking.unsure and all(step_is_limit(fastest, cell) for cell in ranking.tied):
        yield f"{name(*leaders)} tie, because the step is the limit."
    elif not ranking.unsure:
        yield f"{name(*leaders)} are equally fast, within {100 * fastest.spec.design.margin:g}%."
    elif beats_baseline:
        yield f"These rounds cannot tell it from {name(*ranking.unsure)}."
    else:
        yield f"{_first_impression(ranking, name)}, but {_too_few(ranking)} to be sure."
    slowest = ranking.cells[-1]
    if not beats_baseline and slowest.comparison and slowest.comparison.verdict == "slower":
        yield f"{name(slowest)} is slower, at {_ratio(slowest)} the speed of {name(baseline)}."


def _first_impression(ranking: Ranking, name: _Names) -> str:
    fastest, baseline = ranking.fastest, ranking.baseline
    other = ranking.unsure[0] if fastest is baseline else fastest
    ratio = rough_ratio(ratio_of(other))
    if abs(ratio_of(other) - 1) < fastest.spec.design.margin:
        return f"{name(other)} looks about as fast as {name(baseline)} ({ratio})"
    if fastest is baseline:
        return f"{name(baseline)} looks fastest ({name(other)} ran at {ratio} its speed)"
    return f"{name(fastest)} looks fastest ({ratio} as fast as {name(baseline)})"


def _too_few(ranking: Ranking) -> str:
    rounds = min(c.comparison.rounds for c in (ranking.fastest, *ranking.unsure) if c.comparison)
    return "one round is too few" if rounds == 1 else f"{rounds} rounds are too few"


def _ratio(cell: CellResult) -> str:
    assert cell.comparison
    return ratio_and_interval(cell.comparison)


def _summed_up(ranked: list[Ranking]) -> str:
    keys = _Names(ranked[0]).shared_keys
    cases = f"values of {keys[0]}" if len(keys) == 1 else "combinations of the other keys"

    def share(count: int) -> str:
        return (
            f"all {count} {cases}"
            if count == len(ranked)
            else f"{count} of the {len(ranked)} {cases}"
        )

    leaders = {_Names(ranking)(ranking.fastest) for ranking in ranked}
    if len(leaders) == 1 and all(ranking.unsure and not ranking.withheld for ranking in ranked):
        impression = f"{leaders.pop()} looks fastest for {share(len(ranked))} ({_lead(ranked)})"
        return f"{impression}, but {_too_few(ranked[0])} to be sure."
    won: dict[str, list[Ranking]] = {}
    for ranking in (ranking for ranking in ranked if ranking.has_winner):
        won.setdefault(_Names(ranking)(ranking.fastest), []).append(ranking)
    winners = sorted(won, key=lambda winner: -len(won[winner]))
    parts = [
        f"{winner} is fastest for {share(len(won[winner]))}: {_lead(won[winner])}."
        for winner in winners[:_MOST_SPELT_OUT]
    ]
    if others := sum(len(won[winner]) for winner in winners[_MOST_SPELT_OUT:]):
        parts.append(f"Others are fastest for {others} more.")
    if tied := [ranking for ranking in ranked if ranking.tied and not ranking.unsure]:
        is_step = all(step_is_limit(each.fastest, cell) for each in tied for cell in each.tied)
        why = ", because the step is the limit" if is_step else ""
        parts.append(f"The fastest cells tie for {share(len(tied))}{why}.")
    if unsure := [ranking for ranking in ranked if ranking.unsure]:
        widest = max(unsure, key=lambda each: ratio_of(each.fastest) / ratio_of(each.unsure[0]))
        parts.append(f"The rounds leave it open for {share(len(unsure))}.")
        parts.append(_in_words(widest, with_context=True))
    if withheld := sum(len(ranking.withheld) for ranking in ranked):
        parts.append(f"{counted(withheld, 'cell')} cannot be compared, and a warning says why.")
    return " ".join(parts)


def _lead(won: list[Ranking]) -> str:
    """Of one cell, in all the rankings that it leads."""
    first = won[0]
    if first.fastest is first.baseline:
        return f"the next runs at {_span([each.cells[1] for each in won])} its speed"
    return f"{_span([each.fastest for each in won])} as fast as {_Names(first)(first.baseline)}"


def _span(cells: list[CellResult]) -> str:
    if len(cells) == 1:
        return _ratio(cells[0])
    return from_to(list(map(ratio_of, cells)), rough_ratio)


def _what_to_do(result: SweepResult, ranked: list[Ranking], top: CellResult) -> Iterator[str]:
    compared = [cell for cell in result.cells if cell.comparison]
    winners = Counter(_Names(each)(each.fastest) for each in ranked if each.has_winner)
    if any(map(is_unfair, compared)):
        yield "The loaders do not all do the same work."
    elif list(winners.values()) == [len(ranked)] and not any(each.withheld for each in ranked):
        yield from _recommendation(ranked, next(iter(winners)))
    if any(ranking.unsure for ranking in ranked):
        yield from next_measurement(result)
    elif len(ranked) <= 1 and (wait := _wait_of(ranked[0].fastest if ranked else top)) is not None:
        if wait > _NOTABLE_WAIT and not ranked:
            yield "`diagnose` shows what it waits for."
        elif wait > _NOTABLE_WAIT and ranked[0].has_winner:
            yield f"It still waits for data {wait:.0%} of the time, and `diagnose` shows why."
        elif wait < SLIGHT_WAIT and all(ranking.tied for ranking in ranked):
            yield "A faster loader would not help."


def _recommendation(ranked: list[Ranking], winner: str) -> Iterator[str]:
    fastest = [ranking.fastest for ranking in ranked]
    keys = {
        key
        for ranking in ranked
        for cell in ranking.cells
        for key, _ in cell.spec.axes.items() ^ ranking.baseline.spec.axes.items()
    } - {"label"}
    emulates_source = "data_source" in keys and any(
        cell.spec.config.emulates_storage for ranking in ranked for cell in ranking.cells
    )
    if not keys or emulates_source or any(map(is_upper_bound, fastest)):
        return
    verb = "Keep" if ranked[0].fastest is ranked[0].baseline else "Use"
    download = max(cell.metrics.get("download_sec", 0) for cell in fastest)
    is_unchecked = "loader" in keys and not all(map(same_work, fastest))
    if any(map(shuffles_less, fastest)):
        yield f"{verb} {winner} if it trains as well, since it shuffles much less."
    elif not keys <= set(_ONLY_SPEED):
        yield f"{verb} {winner} if it trains as well; bench measured only its speed."
    elif is_unchecked:
        yield f"{verb} {winner} if it does the same work, which was not checked."
    elif download and "data_source" in keys:
        yield f"{verb} {winner} if the job is long enough to repay a {rough(download)} s download."
    else:
        yield f"{verb} {winner}."
