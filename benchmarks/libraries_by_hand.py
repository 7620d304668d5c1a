"""Each loader library as its own documentation would have it, with nothing of bench's in it.

These are factories for `loader=custom`. All decode with torchvision, which is the fastest way that
any of them advises.
"""

import random

import torch
from torch.utils.data import DataLoader, default_collate
from torchvision.io import ImageReadMode, decode_jpeg
from torchvision.transforms import v2

MEAN = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1) * 255
STD = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1) * 255
CROP = v2.RandomResizedCrop(224)
BUFFER = 500


def prepare(content):
    image = decode_jpeg(torch.frombuffer(bytearray(content), dtype=torch.uint8), ImageReadMode.RGB)
    return CROP(image).contiguous().float().sub_(MEAN).div_(STD)


class Epochs:
    def __init__(self, make):
        self.make = make

    def __iter__(self):
        return iter(self.make())


def _workers(context):
    return {"num_workers": context.workers, "persistent_workers": True}


def _shards(context, ending):
    return sorted(map(str, context.root.glob(f"*{ending}")))


def _files(context):
    classes = sorted(path for path in context.root.iterdir() if path.is_dir())
    return [(path, label) for label, name in enumerate(classes) for path in sorted(name.iterdir())]


def webdataset(context):
    import webdataset as wds

    dataset = (
        wds.WebDataset(_shards(context, ".tar"), shardshuffle=100)
        .shuffle(BUFFER)
        .to_tuple("jpg", "cls")
        .map_tuple(prepare, int)
        .batched(context.batch_size)
    )
    return wds.WebLoader(dataset, batch_size=None, **_workers(context))


def litdata(context):
    from litdata import StreamingDataLoader, StreamingDataset

    dataset = StreamingDataset(
        str(context.root), shuffle=True, transform=lambda pair: (prepare(pair[0]), pair[1])
    )
    return StreamingDataLoader(dataset, batch_size=context.batch_size, **_workers(context))


def _pair_of_rows(rows):
    return default_collate([(prepare(row["image"]["bytes"]), row["label"]) for row in rows])


def hf_mapped(context):
    import datasets

    parts = list(map(datasets.Dataset.from_file, _shards(context, ".arrow")))
    dataset = datasets.concatenate_datasets(parts).cast_column(
        "image", datasets.Image(decode=False)
    )
    options = {"shuffle": True, "collate_fn": _pair_of_rows, **_workers(context)}
    return DataLoader(dataset, context.batch_size, **options)


def hf_streaming(context):
    import datasets

    datasets.config.SLEEP_TIME_ON_THREADS_SHUTDOWN = 0
    dataset = datasets.IterableDataset.from_parquet(_shards(context, ".parquet"))
    dataset = dataset.cast_column("image", datasets.Image(decode=False))
    dataset = dataset.shuffle(context.seed, buffer_size=BUFFER)
    return DataLoader(dataset, context.batch_size, collate_fn=_pair_of_rows, **_workers(context))


def grain(context):
    import grain

    from bench.data.formats.tfrecord import _example_type  # tf.train.Example, without TensorFlow

    def parse(record):
        features = _example_type().FromString(record).features.feature
        image, label = features["image"].bytes_list.value[0], features["label"].int64_list.value[0]
        image = decode_jpeg(torch.frombuffer(bytearray(image), dtype=torch.uint8), "RGB")
        return crop(image).contiguous().float().sub_(mean).div_(std).numpy(), label

    crop, mean, std = CROP, MEAN, STD  # its workers cannot import this file
    source = grain.sources.ArrayRecordDataSource(_shards(context, ".array_record"))
    return (
        grain.MapDataset.source(source)
        .shuffle(context.seed)
        .repeat()
        .map(parse)
        .to_iter_dataset(grain.ReadOptions(num_threads=1, prefetch_buffer_size=context.batch_size))
        .batch(context.batch_size)
        .mp_prefetch(
            grain.MultiprocessingOptions(context.workers, 2), lambda *_: torch.set_num_threads(1)
        )
    )


def torchdata(context):
    from torch.utils.data import RandomSampler
    from torchdata import nodes

    files = _files(context)

    def load(numbers):
        return default_collate([(prepare(files[n][0].read_bytes()), files[n][1]) for n in numbers])

    torch.set_num_threads(1)
    node = nodes.Batcher(nodes.SamplerWrapper(RandomSampler(files)), context.batch_size)
    node = nodes.ParallelMapper(node, load, context.workers, method="thread")
    return nodes.Loader(nodes.Prefetcher(node, 2))


def spdl(context):
    """By batches, as in its image benchmark."""
    from spdl.pipeline import PipelineBuilder

    files = _files(context)

    def load(pairs):
        return default_collate([(prepare(path.read_bytes()), label) for path, label in pairs])

    def epoch():
        source = PipelineBuilder().add_source(random.sample(files, len(files)))
        loaded = source.aggregate(context.batch_size).pipe(load, concurrency=context.workers)
        pipeline = loaded.add_sink(4).build(num_threads=context.workers)
        with pipeline.auto_stop():
            yield from pipeline

    torch.set_num_threads(1)
    return Epochs(epoch)
