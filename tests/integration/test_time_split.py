"""Splitting a loader's time into its parts, and finding the lines that wait for a GPU."""

import builtins
import ctypes
import io
import json
import queue
import sys
import threading
import time
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image, ImageFile
from torch.utils.data import (
    ConcatDataset,
    DataLoader,
    IterableDataset,
    Subset,
    default_collate,
    get_worker_info,
)
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.io import decode_image
from torchvision.transforms import v2

from bench.core.events import Synchronizations, TimeSplit
from bench.report.studies import time_split as report
from bench.watcher import call_timing, transforms
from bench.watcher.synchronizing import SyncLog

SECONDS, SLEEP = 0.4, 0.03
SOURCE = Path(__file__).read_text().splitlines()


@pytest.fixture(scope="module", autouse=True)
def installed():
    call_timing.install()


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for number in range(8):
        (label := folder / str(number % 2)).mkdir(exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (48, 64, 3), np.uint8)).save(label / f"{number}.jpg")
    return folder


class Samples:
    """A dataset that makes each sample with `make`."""

    def __init__(self, make, keys=range(8)):
        self.make, self.keys = make, list(keys)

    def __len__(self):
        return len(self.keys)

    def __getitem__(self, number):
        return self.make(self.keys[number])


class Slow:
    def __init__(self, seconds=SLEEP):
        self.seconds = seconds

    def __call__(self, image):
        time.sleep(self.seconds)
        return image


def checked(split):
    shares = [part["share"] for part in split["parts"]]
    assert sum(shares) == pytest.approx(1)
    assert shares == sorted(shares, reverse=True)
    assert json.loads(json.dumps(split)) == split
    return split["parts"]


def parts_of(dataset, **arguments):
    loader = DataLoader(dataset, **{"batch_size": 2} | arguments)
    return checked(transforms.split_time(loader, SECONDS))


def names(parts):
    return [part["name"] for part in parts]


def text_at(line):
    file, _, number = line.rpartition(":")
    assert file == __file__
    return SOURCE[int(number) - 1].strip()


def texts_of(parts, name):
    return sorted(text_at(part["line"]) for part in parts if part["name"] == name)


@pytest.mark.parametrize("module", [v1, v2], ids=["v1", "v2"])
def test_each_of_torchvisions_transforms_has_its_name_and_line(photos, module):
    pipeline = module.Compose(
        [
            module.Resize(40),
            module.RandomApply([module.ColorJitter(0.4)], p=0.9),
            module.Resize((32, 32)),
            module.PILToTensor(),
            torch.nn.Sequential(module.RandomInvert(), module.RandomInvert()),
            lambda image: image / 255,
        ]
    )
    images = ImageFolder(photos, pipeline)
    parts = parts_of(Subset(ConcatDataset([images, images]), range(4, 12)), shuffle=True)
    assert {"reading", "decoding", "collating"} < set(names(parts))
    assert texts_of(parts, "Resize") == ["module.Resize((32, 32)),", "module.Resize(40),"]
    assert "ColorJitter(0.4)" in texts_of(parts, "ColorJitter")[0]
    assert len(texts_of(parts, "RandomInvert")) == 2
    assert texts_of(parts, "lambda") == ["lambda image: image / 255,"]


def test_the_users_own_transforms_stay_apart_and_are_charged_by_their_chance(photos):
    pipeline = v1.Compose([Slow(), v1.RandomApply([Slow(1)], p=0), Slow(0), v1.ToTensor()])
    parts = parts_of(ImageFolder(photos, pipeline))
    assert texts_of(parts, "Slow") == ["class Slow:"] * 2
    assert parts[0]["name"] == "Slow"
    assert parts[0]["ms_per_sample"] >= 1000 * SLEEP


def test_datasets_whose_pipelines_come_from_one_line_are_added_up(photos):
    datasets = [ImageFolder(photos, v1.Compose([v1.Resize(8), v1.ToTensor()])) for _ in range(3)]
    assert names(parts_of(ConcatDataset(datasets), shuffle=True)).count("Resize") == 1


def test_timms_transforms_have_the_line_that_created_them(photos):
    from timm.data import create_transform

    pipeline = create_transform(32, is_training=True, auto_augment="rand-m9", re_prob=0.5)
    parts = parts_of(ImageFolder(photos, pipeline))
    for name in ("RandomResizedCropAndInterpolation", "RandAugment", "RandomErasing"):
        (text,) = texts_of(parts, name)
        assert text.startswith("pipeline = create_transform(")


def test_albumentations_and_opencv(photos):
    import albumentations as a
    import cv2

    class Waiting(a.ImageOnlyTransform):
        def apply(self, image, **parameters):
            return Slow()(image)

    pipeline = a.Compose(
        [
            a.Resize(32, 32),
            a.OneOf([a.Blur(p=1)], p=1),
            Waiting(p=1),
        ]
    )
    files = map(str, photos.rglob("*.jpg"))
    parts = parts_of(Samples(lambda file: pipeline(image=cv2.imread(file))["image"], files))
    assert parts[0]["name"] == "Waiting"
    assert text_at(parts[0]["line"]).startswith("class Waiting")
    assert texts_of(parts, "Resize") == ["a.Resize(32, 32),"]
    assert {"reading", "decoding", "Blur"} < set(names(parts))


@pytest.mark.filterwarnings("ignore:The image decoding")
def test_torchvisions_decoder_is_seen_though_imported_by_name(photos):
    parts = parts_of(Samples(lambda file: decode_image(file), map(str, photos.rglob("*.jpg"))))
    assert {"reading", "decoding"} < set(names(parts))


def test_lazy_decoding_is_not_charged_to_the_first_transform(photos, monkeypatch):
    prepare = ImageFile.ImageFile.load_prepare
    monkeypatch.setattr(ImageFile.ImageFile, "load_prepare", lambda image: prepare(Slow()(image)))
    pipeline = v1.Compose([v1.Resize(8), v1.ToTensor()])
    parts = parts_of(Samples(lambda file: pipeline(Image.open(file)), photos.rglob("*.jpg")))
    assert parts[0]["name"] == "decoding"


def test_reads_that_the_decoder_makes_are_reading(photos):
    class Remote(io.FileIO):
        def read(self, size=-1):
            time.sleep(SLEEP / 10)
            return super().read(size)

    def load(path):
        with Remote(path) as file:
            return np.array(Image.open(file))

    assert parts_of(Samples(load, photos.rglob("*.jpg")))[0]["name"] == "reading"


def test_a_transform_in_the_collate_function_is_apart_from_it():
    mix = v2.MixUp(num_classes=2)

    def collate(samples):
        return mix(*default_collate(Slow()(samples)))

    parts = parts_of(Samples(lambda n: (torch.zeros(3, 4, 4), n % 2)), collate_fn=collate)
    assert parts[0]["name"] == "collating"
    assert text_at(parts[0]["line"]) == "def collate(samples):"
    assert texts_of(parts, "MixUp") == ["mix = v2.MixUp(num_classes=2)"]


def test_the_first_call_is_left_out():
    waits = iter([0.5])

    def lazily_loading(number):
        time.sleep(next(waits, 0))
        return number

    assert parts_of(Samples(v1.Compose([lazily_loading, Slow(0.005)])))[0]["name"] == "Slow"


def test_hand_written_code_is_split_by_line_even_if_it_holds_the_gil():
    holding = ctypes.PyDLL(None)

    class Tokens(Samples):
        def __getitems__(self, numbers):
            holding.usleep(60_000)
            time.sleep(0.01)
            return numbers

    split = transforms.split_time(DataLoader(Tokens(None), 2), SECONDS)
    first, second, *_ = checked(split)
    assert split["method"] == "sampled"
    assert first["name"].endswith("__getitems__")
    assert text_at(first["line"]) == "holding.usleep(60_000)"
    assert text_at(second["line"]) == "time.sleep(0.01)"


def test_a_line_is_named_with_the_library_that_it_calls():
    def wait(number):
        threading.Event().wait(SLEEP)
        return number

    assert "wait (threading." in parts_of(Samples(wait))[0]["name"]


def test_an_iterable_dataset_runs_as_in_a_worker_and_all_is_put_back():
    seen = []

    class Stream(IterableDataset):
        def __iter__(self):
            seen.append((get_worker_info().num_workers, torch.get_num_threads()))
            return map(pipeline, range(3))

    def state():
        patched = builtins.open, Image.open, torch.nn.Module.__call__, pipeline.transforms
        return *patched, torch.get_num_threads(), sys.getswitchinterval(), get_worker_info()

    pipeline = v1.Compose([Slow(), abs])
    before = state()
    parts = parts_of(Stream(), num_workers=2, worker_init_fn=seen.append)
    assert parts[0]["name"] == "Slow"
    assert seen[:3] == [0, (2, 1), (2, 1)]
    assert state() == before


def test_samples_are_counted_in_a_dataset_of_batches():
    loader = DataLoader(Samples(lambda n: Slow()(torch.zeros(1000, 2))), batch_size=None)
    (by_axis, *_), (given, *_) = (
        checked(transforms.split_time(loader, SECONDS, count)) for count in (None, lambda _: 1)
    )
    assert by_axis["ms_per_sample"] < 1000 * SLEEP / 2 < given["ms_per_sample"]


def test_an_empty_loader_has_no_parts():
    assert transforms.split_time(DataLoader(Samples(None, ())), SECONDS)["parts"] == []


def split_any(build, folder):
    return checked(transforms.split_any_loader(build, SECONDS, lambda *_: 1, str(folder)).fields)


def test_the_forked_workers_of_a_wrapped_loader_are_timed(photos, tmp_path):
    def batches():
        images = ImageFolder(photos, v1.Compose([Slow(), v1.ToTensor()]))
        yield from DataLoader(ConcatDataset([images] * 100), 2, num_workers=2)

    parts = split_any(batches, tmp_path)
    assert {"Slow", "ToTensor", "reading", "decoding", "collating"} <= set(names(parts))


def test_a_loaders_thread_is_sampled_and_not_the_wait_for_it(tmp_path):
    ready, is_over = queue.Queue(), threading.Event()

    def work():
        while not is_over.is_set():
            time.sleep(0.02)
            ready.put(0)

    def batches():
        threading.Thread(target=work).start()
        while True:
            yield ready.get()

    try:
        parts = split_any(batches, tmp_path)
    finally:
        is_over.set()
    assert text_at(parts[0]["line"]) == "time.sleep(0.02)"
    assert not any("batches" in name for name in names(parts))


def test_a_loader_that_does_no_work_is_not_said_to_wait(tmp_path):
    assert "waiting for workers" not in names(split_any(lambda: [0, 1], tmp_path))


LOADER = """\
import time
import numpy as np

def batches(context):
    while True:
        time.sleep(0.02)
        yield np.zeros((4, 2)), np.zeros(4)
"""


def test_the_stage_splits_a_custom_loader(project):
    (project.path / "own.py").write_text(LOADER)
    words = ["stage=transforms", "loader=custom", "loader.factory=own.py:batches", "dataset=none"]
    sweep = project.json(*words, "measure.seconds=0.5", "sweep.rounds=1")
    metrics = sweep["trials"][0]["metrics"]
    assert metrics["samples"] % 4 == 0
    assert metrics["samples_per_sec"] == pytest.approx(metrics["samples"] / metrics["window_sec"])
    journal = Path(sweep["folder"], "trials/0000/journal.jsonl").read_text().splitlines()
    (split,) = (event for event in map(json.loads, journal) if event["event"] == "time_split")
    assert split["method"] == "sampled"
    assert split["parts"][0]["name"] == "batches"
    assert split["parts"][0]["line"].endswith("/own.py:6")


def trial_with(split=None, synchronizations=None):
    spec = SimpleNamespace(workdir="/home/me")
    return SimpleNamespace(spec=spec, time_split=split, synchronizations=synchronizations)


def test_the_report_merges_small_parts_and_shortens_paths():
    rows = [
        ("ColorJitter", 6.0, 0.6, "/home/me/train.py:12"),
        ("Crop", 3.8, 0.38, "/home/mel/crop.py:3"),
        ("other", 0.15, 0.015, None),
        ("reading", 0.05, 0.005, None),
    ]
    parts = [dict(zip(("name", "ms_per_sample", "share", "line"), r, strict=True)) for r in rows]
    waits = Synchronizations([{"line": "/home/me/train.py:31", "per_step": 1.0}])
    trial = trial_with(TimeSplit(parts, "timed"), waits)
    assert list(map(tuple, report.table(trial).rows)) == [
        ("ColorJitter", "6.0", "60%", "train.py:12"),
        ("Crop", "3.8", "38%", "/home/mel/crop.py:3"),
        ("other", "0.20", "2%", ""),
    ]
    assert "ColorJitter, at train.py:12, with 60%" in report.sentence(trial)
    assert report.as_json(trial) == parts
    assert report.synchronizing_table(trial).rows == [("train.py:31", "1")]


def test_the_report_is_empty_without_a_split():
    trial = trial_with()
    assert not report.table(trial)
    assert not report.synchronizing_table(trial)
    assert (report.sentence(trial), report.as_json(trial)) == (None, [])


@pytest.mark.gpu
@pytest.mark.simulated
def test_the_lines_that_wait_for_the_gpu_are_counted():
    values, log = torch.ones(4, device="cuda"), SyncLog(torch)
    pinned, event = torch.ones(4).pin_memory(), torch.cuda.Event()
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("default")
        log.start()
        for step in range(4):
            pinned.to("cuda", non_blocking=True).add(values)
            values.sum().item(), values.cpu()
            torch.ones(4).cuda()
            torch.cuda.synchronize()
            torch.cuda.current_stream().synchronize()
            event.record()
            event.synchronize()
            if step % 2:
                values.tolist()
        warnings.warn("the script's own", stacklevel=1)
        lines = log.stop(4)
    assert {text_at(each["line"]): each["per_step"] for each in lines} == {
        "values.sum().item(), values.cpu()": 2,
        "torch.ones(4).cuda()": 1,
        "torch.cuda.synchronize()": 1,
        "torch.cuda.current_stream().synchronize()": 1,
        "event.synchronize()": 1,
        "values.tolist()": 0.5,
    }
    assert lines[0]["per_step"] == 2
    assert [str(each.message) for each in shown] == ["the script's own"]
    assert torch.cuda.get_sync_debug_mode() == 0
