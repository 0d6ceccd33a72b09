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

from . import ledger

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
        checkpoint = current.begin(has_own_checkpoint=bool(kwargs.get("resume")))
        if checkpoint is None:
            return train(self, *args, **kwargs)
        checkpoint = mend_pair(Path(checkpoint).parent)
        saved = load_checkpoint(checkpoint)[1]
        if has_finished(saved):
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


def has_finished(saved: dict[str, Any]) -> bool:
    """Ultralytics refuses to resume after the last epoch. The epoch is -1 once it has dropped the optimizer."""
    return not 0 <= saved["epoch"] < saved["train_args"]["epochs"] - 1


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

    @wraps(train)
    def record_and_train(self: Any) -> Any:
        if current is None:
            return train(self)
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

    module.BaseTrainer.train = record_and_train
    module.BaseTrainer.save_model = save_whole
