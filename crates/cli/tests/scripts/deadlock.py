"""Two ranks, of which the second never gets its eleventh batch and so leaves the first in a collective."""

import threading

import torch
import torch.distributed as distributed


class Samples(torch.utils.data.Dataset):
    def __init__(self, rank: int) -> None:
        self.rank = rank
        self.lock = threading.Lock()

    def __len__(self) -> int:
        return 20

    def __getitem__(self, index: int) -> torch.Tensor:
        if index >= 9 and self.rank == 1:
            self.lock.acquire()  # It is never released.
        return torch.tensor(1.0)


def train() -> None:
    distributed.init_process_group("gloo")
    for step, loss in enumerate(torch.utils.data.DataLoader(Samples(distributed.get_rank()), num_workers=1), 1):
        distributed.all_reduce(loss)
        print(f"step {step}/20 loss {loss.item():.4f}")


train()
