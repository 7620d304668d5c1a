"""What a trial does: all of training, one part of it alone, or a check of its loader."""

from bench.core.options import Scenario

_WATCH = "bench.scenarios.script.run:watch"

SCENARIOS = {
    "all": Scenario(
        entry="bench.scenarios.stages:whole",
        script_entry=_WATCH,
        takes_steps=True,
        runs_model=True,
        is_whole=True,
        takes_turns=True,
    ),
    "step": Scenario(
        entry="bench.scenarios.stages:step",
        script_entry=_WATCH,
        takes_steps=True,
        runs_model=True,
        reads_storage=False,
        takes_turns=True,
    ),
    "transfer": Scenario(
        entry="bench.scenarios.stages:transfer", takes_steps=True, reads_storage=False
    ),
    "loader": Scenario(
        entry="bench.scenarios.stages:loader_alone", script_entry=_WATCH, takes_turns=True
    ),
    "preprocess": Scenario(
        entry="bench.scenarios.stages:preprocess", reads_storage=False, takes_turns=True
    ),
    "transforms": Scenario(
        entry="bench.scenarios.transforms:time_split", script_entry=_WATCH, reads_storage=False
    ),
    "read-cold": Scenario(
        entry="bench.scenarios.read:cold", runs_loader=False, needs_cold_cache=True
    ),
    "read-warm": Scenario(entry="bench.scenarios.read:warm", runs_loader=False),
    "check": Scenario(entry="bench.scenarios.check:check", reads_storage=False, is_timed=False),
}
