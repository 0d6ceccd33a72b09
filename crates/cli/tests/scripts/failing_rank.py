"""Two ranks, of which the second raises and leaves the first in a collective."""

import torch
import torch.distributed as distributed

distributed.init_process_group("gloo")
for step in range(1, 21):
    if step == 5 and distributed.get_rank() == 1:
        raise ValueError("sample 5 is corrupt")
    loss = torch.tensor(1 / step)
    distributed.all_reduce(loss)
    if distributed.get_rank() == 0:
        print(f"step {step}/20 loss {loss.item():.4f}")
