"""The Hugging Face `Trainer`, and those that derive from it."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import wraps
from typing import Any

from . import ledger, optimizers, resumed_job

STOPPED_STATUS = 128 + signal.SIGTERM


def patch(module: Any) -> None:
    train = module.Trainer.train
    save_checkpoint = module.Trainer._save_checkpoint
    load_optimizer = module.Trainer._load_optimizer_and_scheduler
    ranks = module.dist

    class SaveOnStop(module.TrainerCallback):  # type: ignore[misc]
        """After TERM, all ranks save at the same step. They exit, as the script's last lines need a finished model."""

        def __init__(self) -> None:
            self.has_signal = False
            self.is_stopping = False

        def on_step_end(self, args: Any, state: Any, control: Any, **rest: Any) -> None:
            # At an epoch's last step, its evaluation is yet to come, and a resume would pass over that.
            if state.epoch % 1 != 0:
                self.on_epoch_end(args, state, control)

        def on_epoch_end(self, args: Any, _: Any, control: Any, **rest: Any) -> None:
            self.is_stopping = self.has_signal
            if has_ranks(args):
                anyone = module.torch.tensor(int(self.has_signal), device=args.device)
                ranks.all_reduce(anyone)
                self.is_stopping = bool(anyone.item())
            if self.is_stopping:
                control.should_save = True
                args.save_only_model = False

        def on_save(self, args: Any, state: Any, _: Any, **rest: Any) -> None:
            if self.is_stopping:
                if has_ranks(args):
                    ranks.barrier()
                if state.is_world_process_zero:
                    ledger.say(f"saved step {state.global_step}, to go on from there")
                raise SystemExit(STOPPED_STATUS)

    def has_ranks(args: Any) -> bool:
        return bool(args.world_size > 1 and ranks.is_initialized())

    def begin(trainer: Any, named: Any) -> str | None:
        args = trainer.args
        answer: list[str | None] = [None]
        if args.process_index == 0:
            training = ledger.Training([args.learning_rate, args.weight_decay, args.train_batch_size, args.seed])
            if named is True:
                named = os.path.isdir(args.output_dir) and module.get_last_checkpoint(args.output_dir)
            answer[0] = training.begin(named or None)
            trainer._trainyard_training = training
        if has_ranks(args):
            ranks.broadcast_object_list(answer, device=args.device)
        return answer[0]

    @wraps(train)
    def resume_and_train(self: Any, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        # A search draws new values in each attempt, and the optimizer of such a distributed model cannot be saved.
        if self.hp_search_backend or getattr(self, "is_distributed_loading_by_transformers", False):
            return train(self, resume_from_checkpoint, *args, **kwargs)
        checkpoint = begin(self, resume_from_checkpoint)
        self._trainyard_checkpoint = checkpoint
        stop = SaveOnStop()
        callbacks = [stop, resume_guard(module, self)] if checkpoint else [stop]
        batch_size = keeping_batch_size(module.TrainerState, self.args) if checkpoint else nullcontext()
        with added(self, callbacks), noting_signal(stop), batch_size:
            result = train(self, checkpoint or resume_from_checkpoint, *args, **kwargs)
        if self.args.process_index == 0:
            self._trainyard_training.finish()
        return result

    @wraps(load_optimizer)
    def load_and_keep_changes(self: Any, checkpoint: str | None) -> None:
        """The Trainer calls this also without a checkpoint."""
        set_up = [self.optimizer], [self.lr_scheduler]
        now = optimizers.read(*set_up)
        training = getattr(self, "_trainyard_training", None)
        answer = [training.note_options(now, checkpoint) if training else None]
        load_optimizer(self, checkpoint)
        # Any other checkpoint is one that the script has named itself.
        if checkpoint and checkpoint == getattr(self, "_trainyard_checkpoint", None):
            if has_ranks(self.args):
                ranks.broadcast_object_list(answer, device=self.args.device)
            optimizers.apply_changes(*set_up, answer[0], now)

    @wraps(save_checkpoint)
    def record_and_save(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not hasattr(self, "_trainyard_training") or self.args.save_only_model or self.hp_search_backend:
            return save_checkpoint(self, *args, **kwargs)
        with self._trainyard_training.saving(
            os.path.join(self.args.output_dir, f"checkpoint-{self.state.global_step}")
        ):
            return save_checkpoint(self, *args, **kwargs)

    module.Trainer.train = resume_and_train
    module.Trainer._save_checkpoint = record_and_save
    module.Trainer._load_optimizer_and_scheduler = load_and_keep_changes


@contextmanager
def keeping_batch_size(state_class: Any, args: Any) -> Iterator[None]:
    """Before version 5, the Trainer goes back to the checkpoint's batch size, which may be what ran out of memory."""
    original = vars(state_class)["load_from_json"]
    load = state_class.load_from_json

    def load_with_own_size(*arguments: Any, **options: Any) -> Any:
        state = load(*arguments, **options)
        if not args.auto_find_batch_size:
            state.train_batch_size = args.train_batch_size
        return state

    state_class.load_from_json = load_with_own_size
    try:
        yield
    finally:
        state_class.load_from_json = original


def resume_guard(module: Any, trainer: Any) -> Any:
    """Returns a callback that has a resumed Trainer end where an undisturbed one would."""

    class ResumeGuard(module.TrainerCallback):  # type: ignore[misc]
        def on_train_begin(self, _: Any, state: Any, control: Any, **rest: Any) -> None:
            best = state.best_model_checkpoint
            # The original goes first, since the Trainer spares the best from rotation by its path.
            if best and (resumed_job.moved(best) != best or not os.path.exists(best)):
                state.best_model_checkpoint = resumed_job.copy_of(best)
            is_out_of_patience = restore_patience(trainer, state)
            # The Trainer checks for its end only after a step.
            if is_out_of_patience or 0 < state.max_steps <= state.global_step:
                control.should_training_stop = True
                trainer.get_batch_samples = lambda *_: ([], None)

        def on_train_end(self, *_: Any, **rest: Any) -> None:
            vars(trainer).pop("get_batch_samples", None)

    return ResumeGuard()


def restore_patience(trainer: Any, state: Any) -> bool:
    """The Trainer saves an `EarlyStoppingCallback`'s count, and does not load it. Returns whether it has run out."""
    saved = getattr(state, "stateful_callbacks", {}).get("EarlyStoppingCallback")
    for callback in trainer.callback_handler.callbacks:
        if type(callback).__name__ == "EarlyStoppingCallback" and isinstance(saved, dict):
            callback.early_stopping_patience_counter = saved["attributes"]["early_stopping_patience_counter"]
            return bool(0 < callback.early_stopping_patience_counter >= callback.early_stopping_patience)
    return False


@contextmanager
def added(trainer: Any, callbacks: list[Any]) -> Iterator[None]:
    for callback in callbacks:
        trainer.add_callback(callback)
    try:
        yield
    finally:
        for callback in callbacks:
            trainer.pop_callback(callback)


@contextmanager
def noting_signal(stop: Any) -> Iterator[None]:
    """Sets `stop.has_signal` on TERM, and calls the script's own handler too."""
    earlier = signal.getsignal(signal.SIGTERM)
    if earlier is None or threading.current_thread() is not threading.main_thread():
        yield
        return
    pid = os.getpid()

    def on_signal(number: int, frame: Any) -> None:
        stop.has_signal = True
        # The handler for `enable_jit_checkpoint` would save a second time.
        if callable(earlier) and not getattr(earlier, "__module__", "").startswith("transformers."):
            earlier(number, frame)
        elif os.getpid() != pid:
            # A forked worker has this handler too, and a pool ends its workers by TERM.
            os._exit(STOPPED_STATUS)

    signal.signal(signal.SIGTERM, on_signal)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)
