from bench.cli.output import print_json
from bench.cli.parsing import command_parser
from bench.core.errors import InputError
from bench.report.console import say
from bench.report.json_output import JSON_FORMAT
from bench.sweep.control.obtain import obtain
from bench.sweep.store.runs import SHORT_ID, id_of
from bench.tracking.fetch import is_fetched


def main(arguments: list[str]) -> int:
    options = command_parser("stop", id_default="latest").parse_args(arguments)
    sweep, index = obtain(options.id, options.tracking_uri)
    sweep_id = id_of(sweep)
    short = sweep_id[:SHORT_ID]
    if index is not None:
        raise InputError(f"{options.id} is one trial. To stop its whole sweep: bench stop {short}")

    from bench.sweep.control.stop import stop_from_afar, stop_sweep
    from bench.sweep.control.upload import close_quietly

    stopped, problems = (stop_from_afar if is_fetched(sweep) else stop_sweep)(sweep, say)
    for problem in problems:
        say(problem)
    if not problems and not is_fetched(sweep):
        close_quietly(sweep, say)
    if options.json:
        content = {"sweep_id": sweep_id, "stopped_jobs": stopped, "problems": problems}
        print_json({"format": JSON_FORMAT, **content})
    elif not problems:
        print(*(f"Told SageMaker to stop {name}.\n" for name in stopped), sep="", end="")
        rest = f" Run the rest: python -m bench resume {short}" if sweep.unfinished() else ""
        print(f"Sweep {short} is stopped.{rest}")
    return int(bool(problems))
