"""Stands in for train_network.py of sd-scripts: a loop with its counters, which a resume does not restore.

An epoch has 1,000 steps. The first attempt dies after step 900, and the second after step 1,300.
"""

import argparse
import json
import math
import os
import sys
from pathlib import Path
from types import SimpleNamespace

DEATHS = {"1": 900, "2": 1300}


def train(args):
    num_update_steps_per_epoch = 1000
    num_train_epochs = math.ceil(args.max_train_steps / num_update_steps_per_epoch)
    # What the weights have had, whatever the counters say.
    trained = int(Path(args.resume, "random_states_0.pkl").read_text()) if args.resume else 0
    epoch_to_start = trained // num_update_steps_per_epoch
    global_step = initial_step = 0
    progress_bar = SimpleNamespace()  # noqa: F841

    for epoch in range(epoch_to_start, num_train_epochs):  # noqa: B007
        for _ in range(initial_step, num_update_steps_per_epoch):
            trained += 1
            global_step += 1
            if global_step % args.save_every_n_steps == 0:
                state = Path(args.output_dir, f"lora-step{global_step:08}-state")
                state.mkdir()
                (state / "train_state.json").write_text(json.dumps({"current_step": global_step}))
                (state / "random_states_0.pkl").write_text(str(trained))
            if trained == DEATHS.get(os.environ["TRAINYARD_ATTEMPT"]):
                sys.exit(1)
            if global_step >= args.max_train_steps:
                break
        initial_step = 0

    print(f"the weights have had {trained} steps")
    Path(args.output_dir, "lora.safetensors").write_bytes((2).to_bytes(8, "little") + b"{}")


def main():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--output_dir")
    parser.add_argument("--resume")
    for number in ["max_train_steps", "save_every_n_steps", "gradient_accumulation_steps"]:
        parser.add_argument(f"--{number}", type=int, default=1)
    train(parser.parse_known_args()[0])


if __name__ == "__main__":
    main()
