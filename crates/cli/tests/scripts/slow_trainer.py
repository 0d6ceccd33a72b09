"""A real Hugging Face Trainer on a tiny GPT-2, slowed down so that it outlasts a time limit."""

import argparse
import os
import time
from pathlib import Path

from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

parser = argparse.ArgumentParser()
parser.add_argument("out")
parser.add_argument("--resume", type=Path)
arguments = parser.parse_args()
os.environ["TENSORBOARD_LOGGING_DIR"] = f"{arguments.out}/events"


class Slow(TrainerCallback):
    def on_step_end(self, _, state, control, **__):
        time.sleep(0.3)
        # A Trainer that resumes from its last step takes one more.
        control.should_save &= state.global_step < state.max_steps


blocks = [[(start + at) % 50 for at in range(16)] for start in range(50)]
trainer = Trainer(
    model=GPT2LMHeadModel(GPT2Config(vocab_size=50, n_positions=16, n_embd=16, n_layer=1, n_head=1)),
    args=TrainingArguments(arguments.out, max_steps=150, logging_steps=5, save_steps=10, report_to="tensorboard"),
    train_dataset=[{"input_ids": block, "labels": block} for block in blocks],
    callbacks=[Slow()],
)
trainer.train(resume_from_checkpoint=arguments.resume and str(arguments.resume.parent))
trainer.save_model()
