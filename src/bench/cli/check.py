from bench.cli.parsing import study_parser
from bench.cli.run import run

_EXAMPLES = """\
examples:
  bench check loader=pytorch-cpu,dali-cpu aug_load=12
  bench check loader=custom loader.factory=my_loader.py:build
"""


def main(arguments: list[str]) -> int:
    options = study_parser("check", _EXAMPLES).parse_intermixed_args(arguments)
    from bench.sweep.plan.studies import check_plan

    return run(options.overrides, options.config_dir, options.json, check_plan)
