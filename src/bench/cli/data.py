import argparse
import dataclasses
import re
from pathlib import Path

from bench.cli.output import print_json
from bench.cli.parsing import parser_with_examples
from bench.core.errors import InputError
from bench.core.files import S3, user_path
from bench.core.formats import ANY_FORMAT
from bench.core.groups import DatasetConfig
from bench.data import staging
from bench.data.index import DatasetIndex
from bench.data.prepare import Preparer
from bench.data.s3 import S3Storage
from bench.data.splits import some_of
from bench.report.console import print_document, say
from bench.report.dataset_summary import dataset_json, dataset_summary
from bench.report.json_output import JSON_FORMAT

_OVERRIDE = re.compile(r"\+*[\w./]+=")
_EXAMPLES = """\
examples:
  bench data inspect ~/images --decode
  bench data prepare ~/images dataset.format=webdataset dataset.shard_size=500 -o shards
  bench data upload dataset=imagenette dataset.format=tfrecord s3://BUCKET/PREFIX
"""


def main(arguments: list[str]) -> int:
    options = _parser().parse_intermixed_args(arguments)
    words, action = options.words, options.action
    if options.output and action != "prepare":
        raise InputError(f"-o is for `data prepare`. Leave it out of `data {action}`.")
    if options.output and options.output.exists():
        raise InputError(f"{options.output} exists already. Remove it, or name a new folder.")
    target = _take_target(words) if action == "upload" else None
    configs, endpoint = _datasets(words, options.config_dir)
    endpoint = options.endpoint or endpoint
    preparer = Preparer(say)
    if len(configs) > 1 and (target or options.output):
        raise InputError(f"That is {len(configs)} datasets for one place. Give each key one value.")
    indexes = []
    for config in configs:
        decodes = options.decode and config.format != ANY_FORMAT
        if decodes:
            index, _ = preparer.original(config, endpoint, thorough=True)
            if action != "inspect" and config.damaged != "skip":
                index.refuse_damage()
        if not (decodes and action == "inspect"):
            index = preparer.prepare(config, endpoint, for_copy=bool(target or options.output))
        if target:
            index = _uploaded(index, S3Storage(target, endpoint))
        elif options.output:
            index = staging.copy_to(index, options.output.absolute(), endpoint, say)
        indexes.append(index)
    if options.json:
        print_json({"format": JSON_FORMAT, "datasets": list(map(dataset_json, indexes))})
    else:
        print_document(map(dataset_summary, indexes))
    return int(any(index.damaged for index in indexes))


def _parser() -> argparse.ArgumentParser:
    parser = parser_with_examples("data", _EXAMPLES)
    parser.add_argument("action", choices=("prepare", "inspect", "upload"), help="what to do")
    meaning = "a dataset's path, overrides as for a sweep, and last of all where to upload"
    parser.add_argument("words", nargs="*", metavar="PATH|KEY=VALUE", help=meaning)
    parser.add_argument(
        "-o", "--output", type=user_path, help="prepare: write a copy to this folder"
    )
    parser.add_argument("--decode", action="store_true", help="decode every image to find damage")
    parser.add_argument("--endpoint", metavar="URL", help="the S3 server, if not AWS")
    return parser


def _take_target(words: list[str]) -> str:
    places = [word for word in words if word.startswith(S3)]
    if not places:
        raise InputError("`data upload` needs a place to upload to. Add s3://BUCKET/PREFIX.")
    staging.check_uri("data upload", places[-1])
    words.remove(places[-1])
    return places[-1]


def _datasets(words: list[str], config_dirs: list[str]) -> tuple[list[DatasetConfig], str | None]:
    """The distinct datasets of the sweep that these words would start, and its S3 endpoint."""
    from bench.sweep.control.start import Setup
    from bench.sweep.plan.input.explain import explained
    from bench.sweep.plan.input.overrides import quoted

    overrides = [word for word in words if _OVERRIDE.match(word) and not Path(word).exists()]
    paths = [word for word in words if word not in overrides]
    if len(paths) > 1:
        raise InputError(
            f"{some_of(paths)} are several paths. Give one, and KEY=VALUE pairs. Put a pattern in "
            "quotes, as in 'shards/train-*.tar', so that the shell leaves it alone."
        )
    for path in paths:
        overrides[:0] = ["dataset=folder", f"dataset.path={quoted(path)}"]
    # Without a source that reads S3, the planner would refuse a path there.
    if any(re.match(f"dataset.path=.?{S3}", override) for override in overrides):
        overrides.insert(0, "data_source=file")
    with explained():
        configs = [cell.config for cell in Setup.of(overrides, config_dirs).plan().cells]
    if any(config.dataset.is_absent for config in configs):
        raise InputError("That dataset has no files. Choose another, or give a path.")
    distinct = {repr(config.dataset): config.dataset for config in configs}
    return list(distinct.values()), configs[0].data_source.endpoint


def _uploaded(index: DatasetIndex, target: S3Storage) -> DatasetIndex:
    if index.root.startswith(S3):
        raise InputError(f"{index.root} is in S3 already. To copy it, use the store's own tools.")
    if not staging.upload(index, target, say):
        say(f"{target.root} has it already.")
    return dataclasses.replace(index, root=target.root, ignored=0, ignored_names=[])
