"""Prints what identifies a training that begins at each of several places."""

import random

from trainyard_trainers.identity import digest, identify


def train(name, settings=None):
    place = identify(settings)
    print(name, place and digest(repr([place.calls, [next(iter(forms)) for forms in place.words + place.settings]])))


train("once", random.random())
train("stage")
train("stage")
for fold, (_indices, _loader) in enumerate([([0], object()), ([1], object())]):
    train(f"fold{fold}")
[train(f"seed{seed}") for seed in (1, 2)]
for _ in range(1):
    train("drawn", random.random())
for _model in [object()]:
    train("unknown")
while True:
    train("unknown")
    break
