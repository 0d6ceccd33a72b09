"""A process that trains and, when it is stopped, sends its weights to its parent. That saves them."""

import signal
import sys
import time
from pathlib import Path

import torch
import torch.multiprocessing


def train(rank, out, queue):
    received = []
    signal.signal(signal.SIGTERM, lambda number, _: received.append(number))
    (out / "training").touch()
    while not received:
        time.sleep(0.1)
    queue.put(torch.nn.Linear(500, 500).weight.detach().numpy())


if __name__ == "__main__":
    out = Path(sys.argv[1])
    queue = torch.multiprocessing.get_context("spawn").Queue()
    torch.multiprocessing.spawn(train, args=(out, queue), join=False)
    torch.save(queue.get(timeout=1000), out / "saved.ckpt")
