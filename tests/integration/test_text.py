"""Text, and the options of the training step."""

import gzip
import itertools
import json
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers

import own_transforms
from bench.core.errors import InputError, WorkloadError
from bench.frameworks.pytorch.stepper import TorchStepper
from bench.text import loader
from bench.workload.batches import counted
from support import SMALL_DATA, folder, make_job, planned, trial_config

WAYS = ["pad", "pad-max", "bucket", "pack"]
_rng = random.Random(0)
_WORDS = ["naïve", "line\u2028break", "the", "a", "of", "训练", "loader", "batch.", "\n"]
DOCUMENTS = [" ".join(_rng.choices(_WORDS, k=_rng.choice([0, 1, 3, 9, 70]))) for _ in range(90)]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    root = tmp_path_factory.mktemp("corpus")
    tokenizer = Tokenizer(models.BPE(unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.train_from_iterator(DOCUMENTS, trainers.BpeTrainer(special_tokens=["?", "<s>"]))
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 1)])
    tokenizer.save(str(root / "tokenizer.json"))
    lines = [json.dumps({"id": "x", "text": text}, ensure_ascii=False) for text in DOCUMENTS]
    (root / "a.jsonl").write_text("\n".join(lines), encoding="utf-8")
    (root / "windows.jsonl").write_bytes("\r\n\r\n".join(lines).encode("utf-8-sig"))
    (root / "c4.json.gz").write_bytes(gzip.compress((root / "a.jsonl").read_bytes()))
    pq.write_table(pa.table({"article": DOCUMENTS}), root / "a.parquet")
    ids = [each.ids for each in tokenizer.encode_batch(DOCUMENTS)]
    masks = [[1] * len(each) + [0] * 3 for each in ids]
    table = pa.table({"input_ids": [[*each, 0, 0, 0] for each in ids], "attention_mask": masks})
    with pa.ipc.new_stream(root / "padded.arrow", table.schema) as writer:
        writer.write_table(table)
    return root, ids


def text_of(root, name="a.jsonl"):
    words = ["dataset=text", f"dataset.path='{root / name}'", "text.max_length=32", "batch_size=4"]
    return [*words, f"text.tokenizer='{root}/tokenizer.json'", "text.pool=3"]


def epoch_of(job):
    with loader.batches(job, job.timed_split, 1) as batches:
        return list(batches)


def sequences_in(batch):
    data = batch.data
    for number, ids in enumerate(data["input_ids"].tolist()):
        if "attention_mask" in data:
            yield ids[: data["attention_mask"][number].sum()]
            continue
        starts = [*np.flatnonzero(data["position_ids"][number] == 0), len(ids)]
        parts = (ids[start:end] for start, end in itertools.pairwise(starts))
        yield from filter(any, parts)


@pytest.mark.parametrize(
    ("way", "name"),
    [
        *((way, "a.jsonl") for way in WAYS),
        *(("pad", name) for name in ("windows.jsonl", "c4.json.gz", "a.parquet", "padded.arrow")),
    ],
)
def test_an_epoch_holds_the_tokenizers_own_tokens(corpus, way, name):
    root, ids = corpus
    batches = epoch_of(make_job(*text_of(root, name), f"text.batching={way}", workers=2))
    pieces = [each[start : start + 32] for each in ids for start in range(0, len(each), 32)]
    assert sorted(each for batch in batches for each in sequences_in(batch)) == sorted(pieces)
    assert sum(batch.tokens for batch in batches) == sum(map(len, ids))
    assert sum(batch.samples for batch in batches) == len(pieces)
    assert all(batch.tokens + batch.padding == batch.data["input_ids"].size for batch in batches)
    assert sum(len(batch.data["input_ids"]) < 4 for batch in batches) <= 1


@pytest.mark.parametrize(
    "model", [[], ["model.arch=gpt2", "+model.options={n_layer:1,n_embd:24,vocab_size:99}"]]
)
def test_every_way_of_batching_gives_the_same_loss(corpus, model):
    losses, paddings = [], []
    for way in WAYS:
        job = make_job(*text_of(corpus[0]), *model, f"text.batching={way}", "device=cpu")
        torch.manual_seed(0)
        stepper, batches = TorchStepper(job), epoch_of(job)
        with stepper.evaluating():
            each = [
                (stepper.evaluate(batch).loss, batch.tokens - batch.samples) for batch in batches
            ]
        losses.append(sum(loss * count for loss, count in each if count))
        paddings.append(sum(batch.padding for batch in batches))
        assert "packed_together" not in job.report.warnings
    assert losses == pytest.approx([losses[0]] * 4, rel=1e-5)
    assert paddings[1] > paddings[0] > paddings[2] > paddings[3]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[\n{"text": "a"}\n]', "line 1 is not one JSON object"),
        ('{"question": "a", "answer": "b"}', "dataset.text_key: question, answer"),
        ('{"messages": [{"role": "user"}]}', "Its keys: messages"),
        ('{"text": "a"}\n{"text": "b', "line 2 is not"),
        ('{"text": "a"}\n{"text": null}', "neither text nor"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, content, message):
    (tmp_path / "a.jsonl").write_text(content)
    with pytest.raises((InputError, WorkloadError), match=message):
        epoch_of(make_job("dataset=text", f"dataset.path='{tmp_path}'"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["+model.options.hiden_size=8"], "hidden_size"),
        (["+model.options.vocab_size=3"], "knows 3 tokens"),
        (["model.arch=no/such"], "Cannot build model.arch"),
    ],
)
def test_a_model_that_does_not_fit_is_explained(corpus, words, message):
    with pytest.raises(WorkloadError, match=message):
        TorchStepper(make_job(*text_of(corpus[0]), *words))


def test_a_batch_with_nothing_to_predict_has_a_loss_and_bytes_are_warned_of(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "a"}')
    job = make_job("loader=text", *folder(tmp_path), "device=cpu")
    assert float(TorchStepper(job).step(*epoch_of(job))) == 0
    assert "byte_tokens" in job.report.warnings


def test_damage_can_be_skipped(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "abc"}\n{"text": null}\n{"text": "de"}\n{"te')
    job = make_job("loader=text", *folder(tmp_path), "dataset.damaged=skip")
    assert [batch.tokens for batch in epoch_of(job)] == [5] and job.dataset.left_out == 2


def test_text_and_images_do_not_mix():
    plan = planned("model=causal-lm", "image_size=64")
    params = plan.cells[0].config.params()
    assert (params["loader"], params["dataset"]) == ("text", "text-sample")
    assert not {"image_size", "aug_load", "channels_last", "dataset.recipe"} & params.keys()
    assert plan.notes == ["image_size has no effect, since the data is text."]
    assert not [key for key in trial_config().params() if key.startswith("text")]
    with pytest.raises(InputError, match="is for images"):
        planned("dataset=text-sample", "model=resnet18")
    with pytest.raises(InputError, match="replaces"):
        planned("accumulate=2", f"step.factory='{own_transforms.__file__}:step'")


def weights_after(batches, *words):
    job = make_job("model=small-cnn", "image_size=16", "device=cpu", *words)
    torch.manual_seed(0)
    stepper = TorchStepper(job)
    start = torch.cat([each.flatten() for each in stepper.model.parameters()]).detach()
    for batch in batches:
        stepper.step(counted(batch))
    moved = torch.cat([each.flatten() for each in stepper.model.parameters()]).detach() - start
    return moved, stepper.optimizer_steps


def test_accumulating_clipping_and_the_users_own_step():
    whole = torch.randn(8, 3, 16, 16), torch.arange(8) % 3
    halves = list(zip(*(part.split(4) for part in whole), strict=True))
    once, _ = weights_after([whole])
    accumulated, steps = weights_after([*halves, halves[0]], "accumulate=2")
    assert steps == 1 and torch.allclose(accumulated, once, atol=1e-7)
    clipped, _ = weights_after([whole], "optimizer.clip_norm=0.1")
    assert clipped.norm() == pytest.approx(0.01 * 0.1, rel=0.01) and once.norm() > 0.002
    own, steps = weights_after([whole], f"step.factory='{own_transforms.__file__}:step'")
    assert steps == 2 and torch.allclose(own, weights_after([whole, whole])[0])


def test_the_study_compares_tokens(project, corpus):
    root, ids = corpus
    words = ["+experiment=text-batching", *text_of(root), "measure.epochs=1", "sweep.rounds=1"]
    found = project.json(*words, "text.batching=pad-max,pack")
    assert found["metric"] == "tokens_per_sec" and found["cells"][1]["comparison"]["ratio"]
    assert {trial["metrics"]["tokens"] for trial in found["trials"]} == {sum(map(len, ids))}
    padded, packed = (cell["metrics"]["padding_fraction"] for cell in found["cells"])
    assert padded > 0.3 > packed
    assert "tokens/s  padding" in project.run("show").stdout


def test_a_window_holds_whole_groups_of_accumulated_batches(project):
    words = [*SMALL_DATA, "model=small-cnn", "image_size=16", "accumulate=7", "batch_size=2"]
    (trial,) = project.json(*words, "measure.seconds=0.3", "sweep.rounds=1")["trials"]
    assert trial["metrics"]["steps"] == 7 * trial["metrics"]["optimizer_steps"]
