"""Run sd-scripts' own train_network.py with U-Net widths that fit the model from tiny_sd_model.py."""

import os
import runpy
import sys

checkout = os.environ["SD_SCRIPTS"]
sys.path.insert(0, checkout)

from library import original_unet as unet  # noqa: E402

unet.BLOCK_OUT_CHANNELS = (32, 32, 64, 64)
unet.TIMESTEP_INPUT_DIM = 32
unet.TIME_EMBED_DIM = 128
sys.argv.append("--tokenizer_cache_dir=tok")
runpy.run_path(f"{checkout}/train_network.py", run_name="__main__")
