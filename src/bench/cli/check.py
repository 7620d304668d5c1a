from bench.cli.run import checked, run
from bench.cli.usage import study_parser

_EXAMPLES = """\
examples:
  bench check loader=pytorch-cpu,dali-cpu aug_load=12
  bench check loader=custom loader.factory=my_loader.py:build
"""


def main(arguments: list[str]) -> int:
    options = study_parser("check", _EXAMPLES).parse_intermixed_args(arguments)
    from bench.plan.studies import check_plan

    return run(list(map(checked, options.overrides)), options.config_dir, options.json, check_plan)
