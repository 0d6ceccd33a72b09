"""A real Hugging Face Trainer that logs every 5 steps, and crashes at step 33 unless it has been resumed."""

import sys
import time

from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

out, *checkpoint = sys.argv[1:]


class Crash(TrainerCallback):
    def on_step_end(self, _, state, control, **__):
        # The first step is slow, as in any real model. The bar is then drawn so seldom that it lags.
        if state.global_step in (1, 31):
            time.sleep(0.2)
        if state.global_step == 33 and not checkpoint:
            raise ConnectionError("the data server has gone")


blocks = [[(start + at) % 50 for at in range(16)] for start in range(50)]
Trainer(
    model=GPT2LMHeadModel(GPT2Config(vocab_size=50, n_positions=16, n_embd=16, n_layer=1, n_head=1)),
    args=TrainingArguments(out, max_steps=80, logging_steps=5, save_steps=10, learning_rate=0.01, report_to="none"),
    train_dataset=[{"input_ids": block, "labels": block} for block in blocks],
    callbacks=[Crash()],
).train(resume_from_checkpoint=checkpoint[0] if checkpoint else None)
