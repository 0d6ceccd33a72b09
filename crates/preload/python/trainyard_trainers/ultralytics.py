"""Ultralytics, by its `yolo` command or from Python. It saves after each epoch."""

from __future__ import annotations

import os
import shutil
import signal
import threading
from functools import wraps
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from zipfile import is_zipfile

from . import ledger, resumed_job

# The training whose trainer is being set up. Its ranks are other processes, which have none.
current: ledger.Training | None = None


def patch_model(module: Any) -> None:
    train = module.Model.train
    load_checkpoint = module.load_checkpoint

    @wraps(train)
    def resume_and_train(self: Any, *args: Any, **kwargs: Any) -> Any:
        global current
        current = None
        # The ranks of a user's own launcher could not agree on a resume, and a list of data sets is many trainings.
        if "LOCAL_RANK" in os.environ or isinstance(kwargs.get("data"), (list, tuple)):
            return train(self, *args, **kwargs)
        current = ledger.Training(kwargs)
        named = self.ckpt_path if kwargs.get("resume") is True else kwargs.get("resume")
        result = train_from(current.begin(named or None), self, *args, **kwargs)
        current.finish()
        return result

    def train_from(checkpoint: str | None, self: Any, *args: Any, **kwargs: Any) -> Any:
        if checkpoint is None:
            return train(self, *args, **kwargs)
        checkpoint = mend_pair(Path(checkpoint).parent)
        saved = load_checkpoint(checkpoint)[1]
        epochs = saved["train_args"]["epochs"]
        if resumed_job.has_saved(checkpoint):
            if saved["epoch"] < 0 and kwargs.get("epochs", epochs) > epochs:
                way_out = "submit a new job that takes its weights by --input"
                raise resumed_job.fail("Ultralytics drops the optimizer when a training ends", way_out)
            epochs = kwargs.get("epochs", epochs)
        if has_finished(saved, epochs):
            return finish(self, Path(checkpoint), saved["train_args"])
        return train(self, *args, **{**kwargs, "resume": checkpoint})

    module.Model.train = resume_and_train


def mend_pair(weights: Path) -> str:
    """Returns the later of a training's two files. `best.pt` is written just after `last.pt`, with the same bytes."""
    best, last = weights / "best.pt", weights / "last.pt"
    if not is_zipfile(last):
        return str(best)
    if best.exists() and not is_zipfile(best):
        shutil.copyfile(last, best)
    return str(last)


def has_finished(saved: dict[str, Any], epochs: int) -> bool:
    """Ultralytics refuses to resume after the last epoch. The epoch is -1 once it has dropped the optimizer."""
    return not 0 <= saved["epoch"] < epochs - 1


def finish(model: Any, checkpoint: Path, arguments: dict[str, Any]) -> Any:
    """Does what is left of `train`: takes the best weights, and validates them."""
    ledger.say("this training had finished, so it is only validated")
    weights = checkpoint.parent
    best, last = weights / "best.pt", weights / "last.pt"
    model.trainer = SimpleNamespace(save_dir=weights.parent, wdir=weights, best=best, last=last)
    model.trainer.args = SimpleNamespace(**arguments)
    model._load(str(best if best.exists() else checkpoint))
    kept = {name: arguments[name] for name in ["data", "imgsz", "device", "workers", "plots"]}
    return model.val(project=str(weights.parent.parent), name=weights.parent.name, exist_ok=True, **kept)


def patch_trainer(module: Any) -> None:
    train = module.BaseTrainer.train
    save_model = module.BaseTrainer.save_model
    check_resume = module.BaseTrainer.check_resume

    @wraps(check_resume)
    def resume_with_own_arguments(self: Any, overrides: dict[str, Any]) -> None:
        """Ultralytics takes its arguments from the checkpoint. Those of an earlier job name that job's folder."""
        asked = dict(vars(self.args))
        is_of_earlier_job = isinstance(self.args.resume, str) and resumed_job.has_saved(self.args.resume)
        check_resume(self, {} if is_of_earlier_job else overrides)
        if is_of_earlier_job:
            for name in {*overrides, "project", "name", "exist_ok", "save_dir"} - {"model", "resume"}:
                setattr(self.args, name, asked.get(name))
            # The copy of a run in the output folder goes on where it is.
            run = Path(self.args.resume).parent.parent
            if resumed_job.original_of(run) == run:
                self.args.save_dir = str(run)

    @wraps(train)
    def record_and_train(self: Any) -> Any:
        if current is None:
            return train(self)
        best = Path(self.args.resume).with_name("best.pt") if self.resume else None
        if best and best.exists() and resumed_job.has_saved(str(best)) and not self.best.exists():
            shutil.copy2(best, self.best)
        with current.saving(self.best, self.last):
            return train(self)

    @wraps(save_model)
    def save_whole(self: Any) -> Any:
        """Ultralytics writes over its files in place, so TERM has to wait."""
        earlier = signal.getsignal(signal.SIGTERM)
        if earlier is None or threading.current_thread() is not threading.main_thread():
            return save_model(self)
        held: list[int] = []
        signal.signal(signal.SIGTERM, lambda number, _: held.append(number))
        try:
            return save_model(self)
        finally:
            signal.signal(signal.SIGTERM, earlier)
            if held:
                os.kill(os.getpid(), signal.SIGTERM)

    module.BaseTrainer.check_resume = resume_with_own_arguments
    module.BaseTrainer.train = record_and_train
    module.BaseTrainer.save_model = save_whole
