"""Tiny random SD1.x pipeline, a made-up CLIP tokenizer and 6 noise images, in the current folder."""

import json
from pathlib import Path

import numpy as np
import torch
from diffusers import AutoencoderKL, DDIMScheduler, StableDiffusionPipeline, UNet2DConditionModel
from PIL import Image
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer
from transformers.models.clip.tokenization_clip import bytes_to_unicode

torch.manual_seed(0)
ch = list(bytes_to_unicode().values())
v = ch + [c + "</w>" for c in ch] + ["<|startoftext|>", "<|endoftext|>"]
Path("vocab.json").write_text(json.dumps({t: i for i, t in enumerate(v)}))
Path("merges.txt").write_text("#version: 0.2\n")
tok = CLIPTokenizer("vocab.json", "merges.txt", model_max_length=77)
tok.save_pretrained("tok/openai_clip-vit-large-patch14")
te = CLIPTextModel(
    CLIPTextConfig(
        vocab_size=len(v),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        bos_token_id=len(v) - 2,
        eos_token_id=len(v) - 1,
    )
)
unet = UNet2DConditionModel(
    sample_size=16, block_out_channels=(32, 32, 64, 64), cross_attention_dim=32, attention_head_dim=8
)
vae = AutoencoderKL(
    block_out_channels=(32,) * 4,
    down_block_types=("DownEncoderBlock2D",) * 4,
    up_block_types=("UpDecoderBlock2D",) * 4,
)
StableDiffusionPipeline(
    vae,
    te,
    tok,
    unet,
    DDIMScheduler(steps_offset=1, clip_sample=False),
    None,
    None,
    requires_safety_checker=False,
).save_pretrained("tiny-sd")
Path("img/2_sks dog").mkdir(parents=True)
r = np.random.default_rng(0)
for i in range(6):
    Image.fromarray(r.integers(0, 255, (128, 128, 3), dtype="uint8")).save(f"img/2_sks dog/{i}.png")
    Path(f"img/2_sks dog/{i}.txt").write_text("sks dog, photo")
Path("prompts.txt").write_text("sks dog --w 128 --h 128 --s 5\n")
