"""Lightning's `Trainer`, from version 2.0.

Its methods are patched, since no callback's hook comes at the two points from which Lightning resumes exactly.
"""

from __future__ import annotations

import glob
import importlib
import inspect
import os
import shutil
import signal
from contextlib import nullcontext
from functools import wraps
from typing import Any

from . import ledger, optimizers, resumed_job

# A checkpoint does not say that its training has decided to end, so its name does.
FINAL_SUFFIX = "-final.ckpt"

# The trainer that is loading the job's own checkpoint.
resuming: Any = None


def patch(module: Any) -> None:
    package = module.__name__.rsplit(".", 2)[0]

    def find(path: str) -> Any:
        file, _, name = path.rpartition(".")
        return getattr(importlib.import_module(f"{package}.{file}"), name)

    # All are found before any is changed, so that an unknown version runs as it is.
    wrappers = [
        (module.Trainer, "fit", fit),
        (module.Trainer, "_fit_impl", fit_on_rank),
        (module.Trainer, "save_checkpoint", save_checkpoint),
        (module._CheckpointConnector, "_restore_modules_and_callbacks", restore),
        (module._CheckpointConnector, "restore_training_state", restore_training_state),
        (module._SignalConnector, "_sigterm_notifier_fn", on_signal),
        (module._TrainingEpochLoop, "on_run_start", on_epoch_start),
        (module._TrainingEpochLoop, "on_advance_end", on_batch_end),
        (module._FitLoop, "on_advance_end", on_epoch_end),
        (find("callbacks.model_checkpoint.ModelCheckpoint"), "load_state_dict", keep_checkpoint_folder),
    ]
    methods = [(owner, name, around(getattr(owner, name), wrapper)) for owner, name, wrapper in wrappers]
    for owner, name, method in methods:
        setattr(owner, name, method)


def around(original: Any, wrapper: Any) -> Any:
    return wraps(original)(lambda *args, **kwargs: wrapper(original, *args, **kwargs))


class Fit:
    """What one rank knows of its current `fit`."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.has_signal = False
        self.checkpoint: str | None = None
        # The checkpoint's content, until all of it has been restored.
        self.loaded: dict[str, Any] = {}
        # The step at which a resumed training has gone on.
        self.first_step: int | None = None
        self.callbacks: list[Any] | None = None


def fit_of(trainer: Any) -> Fit | None:
    return getattr(trainer, "_trainyard_fit", None)


def training_fit_of(trainer: Any) -> Fit | None:
    """Returns none during a search for a learning rate or a batch size, which runs the loops with its own callbacks."""
    current = fit_of(trainer)
    return current if current and trainer.callbacks is current.callbacks else None


def fit(original: Any, trainer: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
    """Runs in the script's process, which may be none of the ranks."""
    hyperparameters = getattr(model, "hparams", {}).items()
    trainer._trainyard_training = ledger.Training([it for it in hyperparameters if isinstance(it[1], (int, float))])
    return original(trainer, model, *args, **kwargs)


def fit_on_rank(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
    # The tuner's search for a learning rate or a batch size is a `fit` too, and no training.
    if any(getattr(callback, "_early_exit", False) for callback in trainer.callbacks):
        return original(trainer, *args, **kwargs)
    trainer._trainyard_fit = Fit()
    try:
        result = original(trainer, *args, **kwargs)
    finally:
        del trainer._trainyard_fit
    trainer._trainyard_training.finish()
    return result


def named_checkpoint(trainer: Any, path: Any) -> Any:
    folder = getattr(trainer.checkpoint_callback, "dirpath", None)
    return os.path.join(folder, "last.ckpt") if path == "last" and folder else path


def restore(original: Any, connector: Any, path: Any = None, *args: Any, **kwargs: Any) -> Any:
    """Runs once the ranks can talk to each other, and before anything is loaded."""
    global resuming
    trainer = connector.trainer
    current = fit_of(trainer)
    if current is None:
        return original(connector, path, *args, **kwargs)
    current.callbacks = trainer.callbacks
    own = trainer._trainyard_training.begin(named_checkpoint(trainer, path)) if trainer.is_global_zero else None
    current.checkpoint = trainer.strategy.broadcast(own)
    if current.checkpoint is None:
        return original(connector, path, *args, **kwargs)
    # The job has written this file itself, and a config among its hyperparameters is no plain tensor.
    options = {"weights_only": False} if "weights_only" in inspect.signature(original).parameters else {}
    resuming = trainer
    try:
        original(connector, current.checkpoint, **options)
    finally:
        resuming = None
    current.loaded = connector._loaded_checkpoint
    return None


def restore_training_state(original: Any, connector: Any) -> None:
    """A callback that looks for a learning rate has loaded a file of its own by now, and Lightning has dropped ours."""
    trainer = connector.trainer
    current = fit_of(trainer)
    if current is None:
        original(connector)
        return
    if current.loaded and not connector._loaded_checkpoint:
        connector._loaded_checkpoint = current.loaded
    set_up = trainer.optimizers, [config.scheduler for config in trainer.lr_scheduler_configs]
    now = optimizers.read(*set_up)
    is_noted = trainer.is_global_zero and training_fit_of(trainer)
    then = trainer._trainyard_training.note_options(now, current.checkpoint) if is_noted else None
    original(connector)
    if current.checkpoint and connector._loaded_checkpoint is current.loaded:
        current.loaded = {}
        trainer.should_stop = current.checkpoint.endswith(FINAL_SUFFIX)
        optimizers.apply_changes(*set_up, trainer.strategy.broadcast(then), now)


def keep_checkpoint_folder(original: Any, callback: Any, state: dict[str, Any]) -> None:
    """In a new `version_N`, Lightning would forget the best checkpoint of the earlier attempts."""
    if resuming and state.get("dirpath") and resumed_job.has_saved(resuming._trainyard_fit.checkpoint):
        state = with_own_copies(state, str(callback.dirpath), resuming.is_global_zero)
    elif resuming and os.path.isdir(state.get("dirpath") or ""):
        callback.dirpath = state["dirpath"]
    original(callback, state)


def with_own_copies(state: dict[str, Any], folder: str, is_first_rank: bool) -> dict[str, Any]:
    """Lightning removes the checkpoints that it has bettered, so those of an earlier job must be copies in `folder`."""

    def own_copy(path: str) -> str:
        if not path:
            return path
        source, copy = resumed_job.copy_of(path), os.path.join(folder, os.path.relpath(path, state["dirpath"]))
        if is_first_rank and os.path.isfile(source) and not os.path.exists(copy):
            os.makedirs(os.path.dirname(copy), exist_ok=True)
            shutil.copy2(source, copy)
        return copy

    paths = {key: own_copy(state[key]) for key in state if key.endswith("_model_path")}
    best = {own_copy(path): score for path, score in state.get("best_k_models", {}).items()}
    return {**state, **paths, "dirpath": folder, "best_k_models": best}


def save_checkpoint(
    original: Any, trainer: Any, filepath: Any, weights_only: Any = False, *args: Any, **kwargs: Any
) -> Any:
    # The tuner's files are hidden.
    is_resumable = fit_of(trainer) and not weights_only and not os.path.basename(filepath).startswith(".")
    with trainer._trainyard_training.saving(filepath) if is_resumable and trainer.is_global_zero else nullcontext():
        return original(trainer, filepath, weights_only, *args, **kwargs)


def on_epoch_start(original: Any, loop: Any, fetcher: Any) -> None:
    """A resumed Lightning has the right count of batches, and a loader that is at the start of the first epoch."""
    trainer = loop.trainer
    current = training_fit_of(trainer)
    if current is None or current.first_step is not None or not (trainer.global_step and trainer.ckpt_path):
        original(loop, fetcher)
        return
    current.first_step = trainer.global_step
    loaders = trainer.fit_loop._combined_loader.flattened
    if type(fetcher).__name__ != "_PrefetchDataFetcher" or any(hasattr(it, "load_state_dict") for it in loaders):
        original(loop, fetcher)
        return
    iter(fetcher)
    original(loop, fetcher)
    done = loop.batch_progress.current.ready
    if 0 < done < trainer.num_training_batches:
        if trainer.is_global_zero:
            ledger.say(f"passing over the {done} batches that this epoch has had")
        fetcher.fetched -= done
        for _ in range(done):
            next(fetcher, None)


def on_signal(original: Any, connector: Any, number: int, frame: Any) -> None:
    """Only takes note. Lightning's own handler lets each rank stop where it is, and then they cannot save together."""
    current = fit_of(connector.trainer)
    if current is None:
        original(connector, number, frame)
    elif current.pid != os.getpid():
        # A forked worker has this handler too, and a pool ends its workers by TERM.
        os._exit(128 + signal.SIGTERM)
    elif not current.has_signal:
        current.has_signal = True
        if connector.trainer.strategy.launcher is not None:
            connector.trainer.strategy.launcher.kill(number)


def on_batch_end(original: Any, loop: Any, *args: Any) -> None:
    original(loop, *args)
    # A checkpoint has no gradients, and after an epoch's last batch its end is yet to come.
    if not loop._is_training_done and not loop._should_accumulate() and is_to_stop(loop.trainer):
        save_and_exit(loop.trainer)


def on_epoch_end(original: Any, loop: Any) -> None:
    current = training_fit_of(loop.trainer)
    if current and current.first_step is not None and loop.trainer.global_step > current.first_step:
        # While this is set, Lightning steps the epoch's schedulers wrongly: a plateau's not at all, or others twice.
        loop._restarting = False
    original(loop)
    if is_to_stop(loop.trainer):
        # With `max_steps`, a resume would take the next epoch for one that has had all of these batches.
        loop.epoch_loop.batch_progress.reset_on_run()
        save_and_exit(loop.trainer)


def is_to_stop(trainer: Any) -> bool:
    current = training_fit_of(trainer)
    return bool(current and trainer.strategy.reduce_boolean_decision(current.has_signal, all=False))


def save_and_exit(trainer: Any) -> None:
    # Each of a job's trainings has files of its own, and only the first rank is sure to know which this is.
    name = trainer.strategy.broadcast(trainer._trainyard_training.id)
    folder = os.path.join(os.environ["TRAINYARD_OUTPUT_DIR"], f"stopped-{name or 'training'}")
    path = os.path.join(folder, f"step{trainer.global_step}{FINAL_SUFFIX if trainer.should_stop else '.ckpt'}")
    trainer.save_checkpoint(path)
    if trainer.is_global_zero:
        for earlier in set(glob.glob(f"{glob.escape(folder)}/*.ckpt")) - {path}:
            trainer.strategy.remove_checkpoint(earlier)
        ledger.say(f"saved step {trainer.global_step}, to go on from there")
    trainer._signal_connector.received_sigterm = True
    package = type(trainer.fit_loop).__module__.rsplit(".", 2)[0]
    raise importlib.import_module(f"{package}.utilities.exceptions").SIGTERMException(128 + signal.SIGTERM)
