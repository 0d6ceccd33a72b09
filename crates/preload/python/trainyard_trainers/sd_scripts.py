"""`train_network.py` of sd-scripts, and the scripts that derive from it.

sd-scripts restores the weights, the optimizer and the learning-rate schedule, but not the counters of its loop. It then
trains a wrong number of steps, and saves over its earlier states. None of its flags sets those counters right, so this
sets them as a debugger would, once, at the head of the loop.
"""

from __future__ import annotations

import inspect
import json
import re
import sys
from pathlib import Path
from types import FrameType
from typing import Any

from . import ledger, resumed_job

LOOP = "for epoch in range(epoch_to_start, num_train_epochs):"


def watch_for_training() -> None:
    if ledger.chosen_checkpoint():
        sys.settrace(on_call)


def is_state_of(state: Path, args: Any) -> bool:
    """A state is named like `NAME-step00000400-state`, `NAME-000002-state` or `NAME-state`."""
    name = getattr(args, "output_name", None)
    is_named_so = (
        name is None or re.fullmatch(rf"{re.escape(name)}(-step\d{{8}}|-\d{{6}})?-state", state.name) is not None
    )
    return is_named_so and resumed_job.original_of(state).resolve().parent == Path(args.output_dir).resolve()


def set_counters(variables: dict[str, Any], steps_done: int) -> None:
    args = variables["args"]
    epochs, steps = divmod(steps_done, variables["num_update_steps_per_epoch"])
    is_finished = steps_done >= args.max_train_steps
    variables["global_step"] = steps_done
    variables["epoch_to_start"] = variables["num_train_epochs"] if is_finished else epochs
    # By now, initial_step is the number of batches that the first epoch skips.
    variables["initial_step"] = steps * args.gradient_accumulation_steps
    bar = variables["progress_bar"]
    bar.initial = bar.n = bar.last_print_n = steps_done


def on_call(frame: FrameType, _event: str, _arg: Any) -> Any:
    if frame.f_code.co_name != "train" or Path(frame.f_code.co_filename).name != "train_network.py":
        return None
    args = frame.f_locals["args"]
    state = Path(ledger.chosen_checkpoint() or "")
    if not is_state_of(state, args):
        ledger.refuse_to_start_afresh(str(state))
        ledger.say(f"this training does not go on from {state}, which is another's")
        sys.settrace(None)
        return None

    steps_done = json.loads((state / "train_state.json").read_text())["current_step"]
    lines, first = inspect.getsourcelines(frame)
    loop = next((number for number, line in enumerate(lines, first) if LOOP in line), None)
    if loop is None:
        raise RuntimeError(f"cannot resume at step {steps_done}: {frame.f_code.co_filename} has no line {LOOP!r}")
    args.resume = str(state)
    args.resume_from_huggingface = False
    # This turns off sd-scripts' own skipping.
    args.initial_step = 0
    ledger.confirm_resume(str(state))

    def on_line(frame: FrameType, _event: str, _arg: Any) -> Any:
        if frame.f_lineno == loop:
            set_counters(frame.f_locals, steps_done)
            sys.settrace(None)
        return on_line

    return on_line
