"""Run sd-scripts' own train_network.py with U-Net widths that fit the model from tiny_sd_model.py.

Each step of the optimizer is noted in steps.txt, with its learning rate. With DIE_AFTER=6,10 the first attempt
dies after step 6, and the second after step 10. "end" is between the last step and the saving of the model.
"""

import os
import runpy
import signal
import sys
from pathlib import Path

from accelerate import Accelerator
from torch.optim.optimizer import register_optimizer_step_post_hook

checkout = os.environ["SD_SCRIPTS"]
sys.path.insert(0, checkout)

from library import original_unet as unet  # noqa: E402
from library import train_util  # noqa: E402

attempt = int(os.environ["TRAINYARD_ATTEMPT"])
deaths = dict(enumerate(os.environ.get("DIE_AFTER", "").split(","), 1))


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def note_step(optimizer, *_):
    step = int(next(iter(optimizer.state.values()))["step"])
    if os.environ.get("RANK", "0") != "0":
        return
    with Path(os.environ["TRAINYARD_OUTPUT_DIR"], "steps.txt").open("a") as steps:
        print(step, optimizer.param_groups[0]["lr"], file=steps)
    if deaths.get(attempt) == str(step):
        die()


def prepare_as_on_a_gpu(accelerator, model, prepare=Accelerator.prepare_model, **options):
    """Accelerate keeps a frozen model out of DistributedDataParallel, which refuses it, but only on GPUs."""
    is_frozen = not any(parameter.requires_grad for parameter in model.parameters())
    return prepare(accelerator, model, evaluation_mode=is_frozen, **options)


Accelerator.prepare_model = prepare_as_on_a_gpu
register_optimizer_step_post_hook(note_step)
if deaths.get(attempt) == "end":
    train_util.save_state_on_train_end = lambda *_: die()

unet.BLOCK_OUT_CHANNELS = (32, 32, 64, 64)
unet.TIMESTEP_INPUT_DIM = 32
unet.TIME_EMBED_DIM = 128
sys.argv.append("--tokenizer_cache_dir=tok")
runpy.run_path(f"{checkout}/train_network.py", run_name="__main__")
