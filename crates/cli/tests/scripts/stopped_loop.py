"""A training loop with loader workers that saves on a signal, alone or as one of several ranks."""

import argparse
import os
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch.utils.data import DataLoader


def train(rank, arguments):
    stopped = []
    signal.signal(signal.Signals[f"SIG{arguments.signal}"], lambda number, _: stopped.append(number))
    if arguments.spawn:
        dist.init_process_group("gloo", f"file://{arguments.out}/store", rank=rank, world_size=2)
    elif "RANK" in os.environ:
        dist.init_process_group("gloo")
    batches = iter(DataLoader(range(10**6), num_workers=2, multiprocessing_context=arguments.workers))
    # Each worker has answered, and so is past its start.
    next(batches), next(batches)
    if dist.is_initialized():
        dist.barrier()
    (arguments.out / "training").touch()
    while not stopped:
        next(batches)
        time.sleep(0.1)

    if rank > 0:
        sys.exit(1)
    time.sleep(arguments.save_seconds)
    if "TORCHELASTIC_RUN_ID" in os.environ:
        # A distributed checkpoint needs the store, which the launcher serves.
        dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])).set("saving", "yes")
    # These are more than the workers had fetched ahead.
    torch.save([next(batches) for _ in range(10)], arguments.out / "saved.pt")
    print(f"saved after {len(stopped)} signal")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("out", type=Path)
    parser.add_argument("--signal", default="TERM")
    parser.add_argument("--workers", default="fork")
    parser.add_argument("--save-seconds", type=float, default=2)
    parser.add_argument("--spawn", action="store_true")
    arguments = parser.parse_args()
    if arguments.spawn:
        mp.spawn(train, args=(arguments,), nprocs=2)
    else:
        train(int(os.environ.get("RANK", "0")), arguments)
