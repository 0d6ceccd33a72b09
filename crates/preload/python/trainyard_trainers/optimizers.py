"""Has a new learning rate or schedule count, although a checkpoint brings back those that it was saved with.

Only what the script now sets up differently is changed. All else is restored, such as a rate that has decayed.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

Options = list[dict[str, Any]]


def is_plain(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return all(map(is_plain, value))
    if isinstance(value, dict):
        return all(isinstance(key, str) and is_plain(it) for key, it in value.items())
    return value is None or isinstance(value, (int, float, str))


def tables(optimizers: Iterable[Any], schedulers: Iterable[Any]) -> Iterator[dict[str, Any]]:
    """The live options of each group of parameters, and of each scheduler."""
    for optimizer in optimizers:
        yield from getattr(optimizer, "param_groups", [])
    for scheduler in schedulers:
        # Accelerate wraps a scheduler, and `SequentialLR` has several.
        state = getattr(getattr(scheduler, "scheduler", scheduler), "__dict__", {})
        yield state
        yield from tables([], state.get("_schedulers", []))


def read(optimizers: Iterable[Any], schedulers: Iterable[Any]) -> Options:
    """The options as the script has set them up, before anything is loaded."""
    return [
        {key: value for key, value in table.items() if is_plain(value) and key not in ("param_names", "_last_lr")}
        for table in tables(optimizers, schedulers)
    ]


def apply_changes(optimizers: Iterable[Any], schedulers: Iterable[Any], then: Options | None, now: Options) -> None:
    """Call this after the load. `then` is what `read` gave where the checkpoint was saved, if that is known."""
    loaded = list(tables(optimizers, schedulers))
    if then is None:
        then = [{key: table[key] for key in ("initial_lr", "base_lrs") if key in table} for table in loaded]
    if not len(loaded) == len(then) == len(now):
        return
    for table, old, new in zip(loaded, then, now):
        changed = {key: new[key] for key in new if key in old and as_in_json(new[key]) != as_in_json(old[key])}
        base = "initial_lr" if "initial_lr" in new else "lr"
        changed.pop("lr", None)
        # The rate stays at its point of the schedule.
        if old.get(base) and base in new and "lr" in table:
            changed["lr"] = table["lr"] * (new[base] / old[base])
        table.update(changed)


def as_in_json(value: Any) -> Any:
    return [as_in_json(it) for it in value] if isinstance(value, (list, tuple)) else value
