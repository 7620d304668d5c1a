"""Keeps a trial's runs out of the user's own MLflow and Weights & Biases projects."""

from __future__ import annotations

import fcntl
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from typing import Any

from .patching import after_import

# In the guard's folder. It holds MLflow's store, and an empty file for each tracker that was used.
FOLDER = "trackers"


def install(folder: str) -> None:
    folder = os.path.join(os.path.realpath(folder), FOLDER)
    os.environ["WANDB_MODE"] = "disabled"
    os.environ["WANDB_DATA_DIR"] = f"{folder}/wandb"  # where it stages artifacts even so
    if "MLFLOW_TRACKING_URI" in os.environ:  # a script may log only if it is set
        os.environ["MLFLOW_TRACKING_URI"] = f"file://{folder}/mlruns"
    # Creating an SQLite store takes seconds.
    os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"

    for module, patch in (
        ("mlflow.tracking._tracking_service.registry", _redirect_tracking),
        ("mlflow.tracking._model_registry.registry", _redirect_registry),
        ("mlflow.store.tracking.file_store", _accept_unknown_ids),
        ("wandb", _disable_wandb),
    ):
        after_import(module, partial(patch, folder))


def _mark_used(folder: str, tracker: str) -> None:
    with suppress(OSError):
        os.makedirs(folder, exist_ok=True)
        open(f"{folder}/{tracker}.used", "a").close()


def _locked(folder: str, action: Callable[[], Any]) -> Any:
    """Ranks that start together would otherwise find each other's half-made store."""
    os.makedirs(folder, exist_ok=True)
    with open(f"{folder}/lock", "a") as lock:
        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
        return action()


def _redirect_tracking(folder: str, module: Any) -> None:
    """Every client gets its store here, whichever way it was given an address."""
    original = module.TrackingStoreRegistry.get_store
    stores: list[Any] = []

    def get_store(self: Any, *args: Any, **options: Any) -> Any:
        if not stores:
            stores.append(_locked(folder, partial(original, self, f"file://{folder}/mlruns")))
        return stores[0]

    module.TrackingStoreRegistry.get_store = get_store


def _redirect_registry(folder: str, module: Any) -> None:
    original = module.ModelRegistryStoreRegistry.get_store

    def get_store(self: Any, *args: Any, **options: Any) -> Any:
        _mark_used(folder, "mlflow")
        return original(self, f"file://{folder}/registry", f"file://{folder}/mlruns")

    module.ModelRegistryStoreRegistry.get_store = get_store


def _accept_unknown_ids(folder: str, module: Any) -> None:
    """The script may name experiments and runs of the user's store. They are made on demand."""
    store = module.FileStore
    create_experiment, create_run = store.create_experiment, store.create_run
    get_experiment, get_run_info = store.get_experiment, store._get_run_info

    def is_ours(self: Any) -> bool:
        return bool(self.root_directory == f"{folder}/mlruns")

    def create_local_experiment(
        self: Any, name: str, artifact_location: Any = None, *args: Any, **options: Any
    ) -> Any:
        if is_ours(self):
            _mark_used(folder, "mlflow")
            artifact_location = None  # it may be the user's bucket
        return create_experiment(self, name, artifact_location, *args, **options)

    def create_marked_run(self: Any, *args: Any, **options: Any) -> Any:
        _mark_used(folder, "mlflow")
        return create_run(self, *args, **options)

    def get_or_create_experiment(self: Any, experiment_id: Any) -> Any:
        if is_ours(self) and experiment_id and not self._has_experiment(str(experiment_id)):
            module._validate_experiment_id(str(experiment_id))
            name = os.environ.get("MLFLOW_EXPERIMENT_NAME")
            if not name or self.get_experiment_by_name(name):
                name = f"experiment {experiment_id}"
            self._create_experiment_with_id(name, str(experiment_id), None, None)
        return get_experiment(self, experiment_id)

    def get_or_create_run_info(self: Any, run_uuid: str) -> Any:
        if is_ours(self) and self._find_run_root(run_uuid)[1] is None:
            _locked(folder, partial(_create_run_with_id, self, run_uuid))
        return get_run_info(self, run_uuid)

    store.create_experiment, store.create_run = create_local_experiment, create_marked_run
    store.get_experiment, store._get_run_info = get_or_create_experiment, get_or_create_run_info


def _create_run_with_id(store: Any, run_id: str) -> None:
    if store._find_run_root(run_id)[1] is not None:
        return
    # MLflow refuses to resume a run outside the active experiment.
    fluent = sys.modules.get("mlflow.tracking.fluent")
    experiment_id = getattr(fluent, "_active_experiment_id", None) or "0"
    made = store.create_run(experiment_id, "bench", 0, [], "resumed").info.run_id
    run_folder = store._find_run_root(made)[1]
    with open(f"{run_folder}/meta.yaml") as file:
        text = file.read()
    with open(f"{run_folder}/meta.yaml", "w") as file:
        # The quotes keep an ID of only digits a string.
        text = text.replace(f"'{made}'", made).replace(f": {made}", f": '{run_id}'")
        file.write(text.replace(made, run_id))
    os.rename(run_folder, os.path.join(os.path.dirname(run_folder), run_id))


def _disable_wandb(folder: str, wandb: Any) -> None:
    if not hasattr(wandb, "init"):  # a folder of logs named wandb imports as an empty package
        return
    original = wandb.init

    @wraps(original)
    def init(*args: Any, **options: Any) -> Any:
        _mark_used(folder, "wandb")
        os.environ["WANDB_MODE"] = "disabled"
        options["mode"] = "disabled"  # it takes precedence over `settings`
        return original(*args, **options)

    @wraps(wandb.login)
    def login(*args: Any, **options: Any) -> bool:
        return True

    wandb.init = wandb.sdk.init = wandb.sdk.wandb_init.init = init
    wandb.login = login
