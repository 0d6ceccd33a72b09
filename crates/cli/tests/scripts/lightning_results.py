"""Prints, for each folder, the weights in its model.pt and the train_loss of its event files, if it has any."""

import json
import sys
from pathlib import Path

import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

for folder in map(Path, sys.argv[1:]):
    [model] = folder.glob("**/model.pt")
    weights = torch.cat([tensor.flatten() for tensor in torch.load(model).values()]).tolist()
    events = [EventAccumulator(str(file)).Reload() for file in folder.glob("**/*tfevents*")]
    curve = [[point.step, point.value] for file in events for point in file.Scalars("train_loss")]
    print(json.dumps({"weights": weights, "curve": curve}))
