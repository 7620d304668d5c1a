"""What Hydra makes of the overrides: a config, a launcher, and from those a plan."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from hydra.core.plugins import Plugins
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf, open_dict

from bench.core.config import TrialConfig
from bench.executors.jobs import launcher_folder, run_job
from bench.sweep.plan.hydra_app import composed, typed_overrides
from bench.sweep.plan.planner import SWEEP_DIR, Plan, make_plan
from bench.sweep.plan.replay import Replay
from bench.sweep.store.sweep_folder import SweepFolder


class Setup(NamedTuple):
    config: DictConfig
    context: HydraContext
    launcher: Launcher

    @staticmethod
    def of(overrides: Sequence[str] = (), config_dirs: Sequence[str] = ()) -> "Setup":
        return Setup.around(*composed(overrides, config_dirs))

    @staticmethod
    def around(config: DictConfig, context: HydraContext) -> "Setup":
        launcher = Plugins.instance().instantiate_launcher(context, run_job, config)
        return Setup(config, context, launcher)

    @property
    def on_sagemaker(self) -> bool:
        return bool(getattr(self.launcher, "on_sagemaker", False))

    def skip_reason(self, config: TrialConfig) -> str | None:
        """A launcher that knows where its jobs land may rule some out. Else the worker does."""
        return self.launcher.skip_reason(config) if hasattr(self.launcher, "skip_reason") else None

    def plan(self, replay: Replay | None = None) -> Plan:
        given = {} if replay else self.config.hydra.sweeper.params or {}
        params: Any = OmegaConf.to_container(OmegaConf.create(given), resolve=True)
        arguments, loader = typed_overrides(self.config), self.context.config_loader
        return make_plan(self.config, loader, params, arguments, self.on_sagemaker, replay)

    def for_sweep(self, sweep: SweepFolder) -> "Setup":
        """With the launcher that was stored with it."""
        home = self.config.hydra.sweep.dir = launcher_folder(sweep)
        with open_dict(self.config.hydra):
            self.config.hydra.launcher = {
                key: value.replace(SWEEP_DIR, home) if isinstance(value, str) else value
                for key, value in sweep.manifest.launcher.items()
            }
        return Setup.around(self.config, self.context)
