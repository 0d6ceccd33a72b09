"""Has a training meet what `MISHAPS` lists, one for each attempt that gets as far as a step.

- `wait`: it makes the file `waiting-N`, and slows down until it is stopped.
- `kill`: it is killed after 15 steps.
- `late`: it is killed after its training, before it has written its result.
"""

import functools
import os
import signal
import time
from pathlib import Path

OUT = Path(os.environ["TRAINYARD_OUTPUT_DIR"])
steps_made = 0


@functools.cache
def current():
    mine = OUT / f"trained-{os.environ['TRAINYARD_ATTEMPT']}"
    mine.touch()
    number = len(list(OUT.glob("trained-*")))
    planned = os.environ.get("MISHAPS", "").split(",")
    return number, planned[number - 1] if number <= len(planned) else ""


def after_step():
    global steps_made
    steps_made += 1
    number, mishap = current()
    if mishap == "wait" and steps_made >= 3:
        (OUT / f"waiting-{number}").touch()
        time.sleep(1)
    if mishap == "kill" and steps_made == 15:
        os.kill(os.getpid(), signal.SIGKILL)


def finish(steps, model):
    if current()[1] == "late":
        os.kill(os.getpid(), signal.SIGKILL)
    weights = sum(parameter.double().square().sum().item() for parameter in model.parameters())
    (OUT / "result").write_text(f"{steps} steps, weights {weights:.9f}")
