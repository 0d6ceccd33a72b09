"""Two ranks that keep their port until the ranks of another job have theirs. Arguments: the two jobs' names."""

import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as distributed

own, other = sys.argv[1:]
distributed.init_process_group("gloo")
Path(own).touch()
while not Path(other).exists():
    time.sleep(0.05)
total = torch.tensor(distributed.get_rank() + 1)
distributed.all_reduce(total)
if distributed.get_rank() == 0:
    print(f"{distributed.get_world_size()} ranks sum to {total.item()} on port {os.environ['MASTER_PORT']}")
distributed.destroy_process_group()
