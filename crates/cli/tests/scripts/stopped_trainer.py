"""A real Hugging Face Trainer with loader workers, which saves only when it is stopped."""

import sys
import time
from pathlib import Path

from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

out = sys.argv[1]


class Slow(TrainerCallback):
    def on_step_end(self, *_, **__):
        Path(out, "training").touch()
        time.sleep(0.2)


blocks = [[(start + at) % 50 for at in range(16)] for start in range(5000)]
Trainer(
    model=GPT2LMHeadModel(GPT2Config(vocab_size=50, n_positions=16, n_embd=16, n_layer=1, n_head=1)),
    args=TrainingArguments(
        out, max_steps=10**6, save_strategy="no", dataloader_num_workers=2, enable_jit_checkpoint=True, report_to="none"
    ),
    train_dataset=[{"input_ids": block, "labels": block} for block in blocks],
    callbacks=[Slow()],
).train()
