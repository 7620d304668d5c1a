import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.analysis.cost import Line, Span, cheapest, project_costs
from bench.analysis.sweep import reduce_sweep
from bench.analysis.trial import TrialResult
from bench.core.sections import cost_metrics
from bench.report import tables
from support import QUICK, make_spec

IMAGES = 30_607
SOURCES = ("file", "fastfile", "fsx")
# From aws-samples/sagemaker-bencher: copies of Caltech-256, then each source's images a second and
# job seconds, for one epoch of ResNet-50 on an ml.p3.2xlarge.
PUBLISHED = {
    "jpeg-1GB": (1, (269, 415), (168, 413), (274, 338)),
    "jpeg-54GB": (50, (329, 15663), (166, 9773), (328, 5118)),
    "tfrecord-1GB": (1, (271, 328), (271, 315), (270, 323)),
    "tfrecord-54GB": (50, (327, 5086), (326, 4907), (326, 4912)),
}


@pytest.fixture(scope="module")
def published():
    trials = []
    for data, (copies, *rows) in PUBLISHED.items():
        for source, (speed, job_sec) in zip(SOURCES, rows, strict=True):
            samples = copies * IMAGES
            metrics = {
                "samples_per_sec": speed,
                "epoch_samples": samples,
                "window_sec": samples / speed,
            }
            # At a dollar a second, a cost reads as the job's seconds.
            metrics |= cost_metrics(3600, job_sec, metrics)
            spec = make_spec({"data_source": source, "data": data}, len(trials))
            trials.append(TrialResult(spec, {}, "finished", metrics=metrics))
    return reduce_sweep(trials)


def test_one_epoch_ranks_the_sources_as_published(published):
    lines = project_costs(published).lines
    ranked = {
        data: sorted(SOURCES, key=lambda source: lines[f"data_source={source} data={data}"].at(1))
        for data in PUBLISHED
    }
    assert ranked["jpeg-1GB"] == ranked["jpeg-54GB"] == ["fsx", "fastfile", "file"]
    assert ranked["tfrecord-1GB"] == ranked["tfrecord-54GB"] == ["fastfile", "fsx", "file"]
    assert lines["data_source=file data=jpeg-54GB"].at(1) == pytest.approx(15663)


@pytest.mark.parametrize(("data", "epochs"), [("jpeg-1GB", 2), ("jpeg-54GB", 3)])
def test_file_overtakes_fastfile_once_its_download_is_paid_off(published, data, epochs):
    streamed, copied = (f"data_source={source} data={data}" for source in ("fastfile", "file"))
    duel = project_costs(published).against_baseline[streamed]
    assert duel.spans == [Span(streamed, 1), Span(copied, epochs)]
    assert not duel.settled  # the table gives one figure for each cell
    assert f"up to {epochs - 1} epoch" in "".join(row[-1] for row in tables.costs(published).rows)


AMOUNTS = st.tuples(st.integers(0, 60), st.integers(1, 12))


@given(st.lists(AMOUNTS, min_size=2, max_size=5))
def test_the_spans_agree_with_trying_every_length(amounts):
    lines = [Line(str(n), [fixed], [each]) for n, (fixed, each) in enumerate(amounts)]
    spans = cheapest(lines).spans
    for epochs in range(1, 70):
        named = [span.cell for span in spans if span.from_epochs <= epochs][-1]
        assert lines[int(named)].at(epochs) == min(line.at(epochs) for line in lines)


def test_a_break_even_within_the_noise_is_not_settled():
    streamed = Line("streamed", [1, 1.01, 0.99], [2, 2.01, 1.99])
    assert cheapest([streamed, Line("copied", [9, 9.1, 8.9], [1, 1.01, 0.99])]).settled
    assert not cheapest([streamed, Line("copied", [9, 9.1, 8.9], [1.5, 2.3, 1.9])]).settled
    assert not cheapest([streamed, Line("copied", [0, 6, 1], [1, 1.01, 0.99])]).settled


def test_a_local_trial_has_a_cost_only_given_a_price(project):
    sweep = [*QUICK, "measure.epochs=2", "sweep.rounds=1", "sweep.order=interleave"]
    result = project.json(*sweep, "cost.usd_per_hour=3600,null", "cost.epochs=4")
    priced, free = (trial["metrics"] for trial in result["trials"])
    assert not [name for name in free if name.startswith("cost")]
    assert priced["cost_usd"] > priced["total_sec"]
    recurring = priced["window_sec"] - priced["loader_setup_sec"]
    assert priced["cost_per_epoch_usd"] == pytest.approx(recurring / 2)
    per_million = 1e6 * recurring / priced["samples"]
    assert priced["cost_per_million_samples_usd"] == pytest.approx(per_million)
    projection, none = (cell["projection"] for cell in result["cells"])
    assert projection["cost_usd"] == pytest.approx(priced["cost_usd"] + recurring)
    assert none is None
