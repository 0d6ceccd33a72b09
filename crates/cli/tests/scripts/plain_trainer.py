"""A Hugging Face Trainer with no line for stopping or resuming. Its last step is in the middle of an epoch."""

import mishaps
from torch import distributed
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments, set_seed


class Mishaps(TrainerCallback):
    def on_step_end(self, *_, **__):
        mishaps.after_step()


set_seed(0)
no_dropout = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
model = GPT2LMHeadModel(GPT2Config(vocab_size=50, n_positions=16, n_embd=16, n_layer=1, n_head=1, **no_dropout))
blocks = [[(start + at) % 50 for at in range(16)] for start in range(112)]
arguments = TrainingArguments(
    "runs",
    max_steps=120,
    save_steps=10,
    save_total_limit=2,
    per_device_train_batch_size=4,
    gradient_accumulation_steps=2,
    learning_rate=1e-2,
    use_cpu=True,
    report_to=[],
)
data = [{"input_ids": block, "labels": block} for block in blocks]
trainer = Trainer(model=model, args=arguments, train_dataset=data, callbacks=[Mishaps()])
trainer.train()
if trainer.is_world_process_zero():
    mishaps.finish(trainer.state.global_step, model)
# PyTorch now and then aborts a process that exits while gloo's threads are still at work.
if distributed.is_initialized():
    distributed.barrier()
    distributed.destroy_process_group()
