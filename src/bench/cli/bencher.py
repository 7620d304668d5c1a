"""Runs or converts an experiment file of SageMaker Bencher."""

import argparse
import hashlib
import re
from pathlib import Path

from bench.bencher.experiment import Target, convert
from bench.cli.output import how_to_run, print_fields, print_file, refuse_existing, write_text
from bench.cli.parsing import add_details, add_overrides, parser_with_examples
from bench.cli.run import run
from bench.core.errors import InputError
from bench.core.files import user_path
from bench.sweep.plan.input.overrides import values_of
from bench.sweep.store.lookup import outputs_folder

_EXAMPLES = """\
examples:
  bench bencher experiment.yml dry_run=true
  bench bencher experiment.yml hydra/launcher=local dataset.copies=1
  bench bencher experiment.yml --convert -o myconf/experiment/mine.yaml
"""


def main(arguments: list[str]) -> int:
    options = _parser().parse_intermixed_args(arguments)
    overrides = options.overrides
    values = values_of(overrides)
    target = Target(values.get("hydra/launcher", Target.launcher), frozenset(values))
    if options.output and not options.convert:
        raise InputError("-o is where --convert writes. Add --convert, or leave -o out.")
    if options.convert and (others := sorted(values.keys() - {"hydra/launcher"})):
        raise InputError(f"--convert takes only hydra/launcher. Give {others[0]} when you run it.")
    if "experiment" in values:
        raise InputError(f"{options.file} is the experiment. Leave out experiment=.")
    name, text = convert(options.file, target)
    if options.convert:
        _write_converted(text, options.output, options.json)
        return 0
    # It is kept, so that the command stored with the sweep runs it again.
    name = re.sub(r"[^A-Za-z0-9_-]", "_", name)[:60]
    option = f"bencher-{name}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"
    folder = outputs_folder() / "bencher"
    if not (path := folder / "experiment" / f"{option}.yaml").exists():
        write_text(path, text)
    return run([f"+experiment={option}", *overrides], [str(folder), *options.config_dir], options)


def _parser() -> argparse.ArgumentParser:
    parser = parser_with_examples("bencher", _EXAMPLES)
    parser.add_argument("file", type=user_path, metavar="FILE", help="the experiment file")
    add_overrides(parser)
    add_details(parser)
    parser.add_argument("--convert", action="store_true", help="write an experiment; run nothing")
    parser.add_argument(
        "-o", "--output", type=user_path, help="for --convert; default: standard output"
    )
    return parser


def _write_converted(text: str, path: Path | None, as_json: bool) -> None:
    if path:
        refuse_existing(path)
        write_text(path, text)
    if as_json:
        print_fields(path=str(path) if path else None, experiment=text)
    elif path is None:
        print_file(text)
    else:
        print(how_to_run(path))
