"""The recipe as an expert would write it for each library, with nothing of bench's in it.

Each function gives endless batches from a folder of class folders of JPEGs.
"""

import itertools
import math
import random

import numpy as np

SIZE, BATCH = 224, 32
MEAN = [255 * value for value in (0.485, 0.456, 0.406)]
STD = [255 * value for value in (0.229, 0.224, 0.225)]


def _listing(root):
    classes = sorted(path for path in root.iterdir() if path.is_dir())
    return [(str(path), n) for n, name in enumerate(classes) for path in sorted(name.iterdir())]


def _shuffled(items):
    while True:
        yield from random.sample(items, len(items))


def pytorch(root, workers, aug_load):
    import torch
    from PIL import Image
    from torchvision.io import ImageReadMode, decode_jpeg, read_file
    from torchvision.transforms import v2

    turn = [v2.RandomHorizontalFlip(), v2.RandomVerticalFlip(), v2.RandomRotation(5)]
    turns, crop = v2.Compose([*turn * aug_load, v2.PILToTensor()]), v2.RandomResizedCrop(SIZE)
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in (MEAN, STD))

    class Images:
        def __getitem__(self, sample):
            path, label = sample
            if aug_load:
                image = turns(Image.open(path).convert("RGB"))
            else:
                image = decode_jpeg(read_file(path), ImageReadMode.RGB)
            return crop(image).contiguous().float().sub_(mean).div_(std), label

    options = {"num_workers": workers, "multiprocessing_context": "fork"}
    return iter(
        torch.utils.data.DataLoader(Images(), BATCH, sampler=_shuffled(_listing(root)), **options)
    )


def dali(root, workers, aug_load):
    from nvidia.dali import fn, pipeline_def, types

    @pipeline_def(batch_size=BATCH, num_threads=workers, device_id=None, exec_dynamic=True)
    def pipeline():
        files, labels = fn.readers.file(file_root=str(root), shuffle_after_epoch=True)
        if aug_load:
            images = fn.decoders.image(files)
            for _ in range(aug_load):
                flips = {way: fn.random.coin_flip() for way in ("horizontal", "vertical")}
                nearest = {"interp_type": types.INTERP_NN, "keep_size": True, "fill_value": 0}
                angle = fn.random.uniform(range=(-5, 5))
                images = fn.rotate(fn.flip(images, **flips), angle=angle, **nearest)
            images = fn.random_resized_crop(images, size=(SIZE, SIZE))
        else:
            images = fn.resize(fn.decoders.image_random_crop(files), size=(SIZE, SIZE))
        return fn.crop_mirror_normalize(images, mean=MEAN, std=STD), labels

    built = pipeline()
    built.build()
    return ([np.asarray(output.as_tensor()) for output in built.run()] for _ in itertools.count())


def _box(height, width):
    for _ in range(10):
        area = height * width * random.uniform(0.08, 1)
        aspect = math.exp(random.uniform(math.log(3 / 4), math.log(4 / 3)))
        rows, columns = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if rows <= height and columns <= width:
            return (
                random.randint(0, height - rows),
                random.randint(0, width - columns),
                rows,
                columns,
            )
    return 0, 0, height, width


def tf_data(root, workers, aug_load):
    """Without turns. sample_distorted_bounding_box would draw other crops than the recipe's."""
    import tensorflow as tf

    assert not aug_load
    mean, std = (tf.constant([values] * SIZE) for values in (MEAN, STD))

    def load(path, label):
        content = tf.io.read_file(path)
        whole = tf.cast(tf.image.extract_jpeg_shape(content)[:2], tf.float32)
        area = tf.reduce_prod(whole) * tf.random.uniform([10], 0.08, 1)
        aspect = tf.exp(tf.random.uniform([10], math.log(3 / 4), math.log(4 / 3)))
        sides = tf.round(tf.sqrt(tf.stack([area / aspect, area * aspect], 1)))
        sides = tf.minimum(sides[tf.argmax(tf.reduce_all(sides <= whole, 1))], whole)
        box = tf.cast(tf.concat([tf.random.uniform([2]) * (whole - sides), sides], 0), tf.int32)
        image = tf.io.decode_and_crop_jpeg(content, box, 3, dct_method="INTEGER_ACCURATE")
        return (tf.image.resize(image, (SIZE, SIZE), antialias=True) - mean) / std, label

    paths, labels = map(list, zip(*_listing(root), strict=True))
    files = tf.data.Dataset.from_tensor_slices((paths, labels)).shuffle(len(paths)).repeat()
    return iter(files.map(load, workers).batch(BATCH).prefetch(2))


def spdl(root, workers, aug_load):
    """FFmpeg crops and scales before it converts the colours."""
    import spdl.io
    from spdl.pipeline import PipelineBuilder

    assert not aug_load
    mean, scale = np.float32([MEAN] * SIZE), 1 / np.float32([STD] * SIZE)

    def load(samples):
        images = np.empty((len(samples), SIZE, SIZE, 3), np.float32)
        for image, (path, _) in zip(images, samples, strict=True):
            packets = spdl.io.demux_image(path)
            top, left, rows, columns = _box(packets.height, packets.width)
            steps = f"crop={columns}:{rows}:{left}:{top},scale={SIZE}:{SIZE}:flags=bilinear"
            frames = spdl.io.decode_packets(packets, filter_desc=f"{steps},format=rgb24")
            np.subtract(spdl.io.to_numpy(spdl.io.convert_frames(frames)), mean, out=image)
            image *= scale
        return images, np.array([label for _, label in samples])

    source = PipelineBuilder().add_source(_shuffled(_listing(root))).aggregate(BATCH)
    loaded = source.pipe(load, concurrency=workers, max_failures=0)
    pipeline = loaded.add_sink(2).build(num_threads=workers)
    with pipeline.auto_stop():
        yield from pipeline
