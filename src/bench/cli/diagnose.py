from bench.cli.parsing import add_store, study_parser
from bench.cli.run import run
from bench.cli.what_if import add_what_if, steps_asked
from bench.host.gpus import why_no_gpu
from bench.sweep.plan.launchers import is_local
from bench.sweep.plan.planner import Plan
from bench.sweep.plan.studies import diagnosis_plan

_EXAMPLES = """\
examples:
  bench diagnose dataset=folder dataset.path=~/images model=resnet50
  bench diagnose device=emulated device.step_ms=20 aug_load=12 --step-ms 8 --step-of h100
"""


def main(arguments: list[str]) -> int:
    parser = study_parser("diagnose", _EXAMPLES)
    add_what_if(parser)
    add_store(parser)
    options = parser.parse_intermixed_args(arguments)
    overrides, steps = options.overrides, steps_asked(options)

    def study(plan: Plan) -> Plan:
        return diagnosis_plan(
            plan, steps, may_have_gpu=not (is_local(plan.launcher) and why_no_gpu())
        )

    return run(overrides, options.config_dir, options.json, study)
