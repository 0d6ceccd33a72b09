"""A Trainer whose Nth attempt makes one whole save, and is killed in the next at the Nth of the given stages.

A stage is the name of the last file that the save gets to write, with `:half` if it writes only half of that.
"""

import argparse
import os
import signal
from pathlib import Path

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerState, TrainingArguments

parser = argparse.ArgumentParser()
parser.add_argument("stages", nargs="+")
parser.add_argument("--resume")
options = parser.parse_args()
attempt = int(os.environ["TRAINYARD_ATTEMPT"])
name, _, half = [*options.stages, ""][attempt - 1].partition(":")


def kill_after(owner, function, path_of):
    original = getattr(owner, function)

    def save(*arguments, **rest):
        original(*arguments, **rest)
        path = Path(path_of(*arguments))
        if path.name == name and path.parent.name == f"checkpoint-{2 * attempt + 2}":
            if half:
                os.truncate(path, path.stat().st_size // 2)
            os.kill(os.getpid(), signal.SIGKILL)

    setattr(owner, function, save)


kill_after(GPT2LMHeadModel, "save_pretrained", lambda _, folder: Path(folder) / "model.safetensors")
kill_after(torch, "save", lambda _, path: path)
kill_after(TrainerState, "save_to_json", lambda _, path: path)

torch.manual_seed(0)
model = GPT2LMHeadModel(GPT2Config(vocab_size=32, n_positions=8, n_embd=8, n_layer=1, n_head=1))
samples = [{"input_ids": ids, "labels": ids} for ids in torch.randint(32, (64, 8))]
settings = TrainingArguments(
    f"runs/{os.environ['TRAINYARD_JOB_ID']}", max_steps=12, save_steps=2, logging_steps=1, use_cpu=True, report_to=[]
)
trainer = Trainer(model, settings, train_dataset=samples)
trainer.train(resume_from_checkpoint=options.resume)
print("finished at step", trainer.state.global_step)
