"""Runs a script of sd-scripts, and has it go on at the step of its own saved state.

sd-scripts restores the weights, the optimizer and the learning-rate schedule, but not the counters of its loop. It then
trains a wrong number of steps, and saves over its earlier states. None of its flags sets those counters right, so this
sets them as a debugger would, once, at the head of the loop.
"""

import inspect
import json
import runpy
import sys
from pathlib import Path

LOOP = "for epoch in range(epoch_to_start, num_train_epochs):"


def set_counters(variables, steps_done):
    args = variables["args"]
    epochs, steps = divmod(steps_done, variables["num_update_steps_per_epoch"])
    is_finished = steps_done >= args.max_train_steps
    variables["global_step"] = steps_done
    variables["epoch_to_start"] = variables["num_train_epochs"] if is_finished else epochs
    # By now, initial_step is the number of batches that the first epoch skips.
    variables["initial_step"] = steps * args.gradient_accumulation_steps
    bar = variables["progress_bar"]
    bar.initial = bar.n = bar.last_print_n = steps_done


def on_call(frame, _event, _arg):
    if frame.f_code.co_name != "train" or Path(frame.f_code.co_filename).name != "train_network.py":
        return None
    args = frame.f_locals["args"]
    # A state of another training is only a starting point.
    if not args.resume or Path(args.resume).resolve().parent != Path(args.output_dir).resolve():
        sys.settrace(None)
        return None

    steps_done = json.loads(Path(args.resume, "train_state.json").read_text())["current_step"]
    lines, first = inspect.getsourcelines(frame)
    loop = next((number for number, line in enumerate(lines, first) if LOOP in line), None)
    if loop is None:
        raise RuntimeError(f"cannot resume at step {steps_done}: {frame.f_code.co_filename} has no line {LOOP!r}")
    # This turns off sd-scripts' own skipping.
    args.initial_step = 0

    def on_line(frame, _event, _arg):
        if frame.f_lineno == loop:
            set_counters(frame.f_locals, steps_done)
            sys.settrace(None)
        return on_line

    return on_line


del sys.argv[0]
sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
if any(argument.startswith("--resume") for argument in sys.argv):
    sys.settrace(on_call)
runpy.run_path(sys.argv[0], run_name="__main__")
