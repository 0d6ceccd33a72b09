"""Which of a job's trainings has written which checkpoint. None must ever go on from the weights of another.

The supervisor chooses the job's newest whole checkpoint. Where that is another training's, or has only weights, a
training takes the last one that it has saved itself and that nothing has changed since.
"""

from __future__ import annotations

import json
import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from .identity import identify

PYTHON_FOLDER = Path(__file__).parent.parent
# These two last for an attempt. The supervisor writes the first, and warns if the second is missing in the end.
CHECKPOINT_FILE = PYTHON_FOLDER / "checkpoint"
RESUMED_FILE = PYTHON_FOLDER / "resumed"
# This lasts for the job, in its work folder. Only a training's first rank uses it.
LEDGER_FILE = PYTHON_FOLDER.parent.parent / "trainings.jsonl"


class Training:
    """A call that is about to train. Its first rank may be another process, which gets a copy."""

    def __init__(self, settings: object) -> None:
        self.id = identify(settings)

    def begin(self, has_own_checkpoint: bool) -> str | None:
        """Returns the checkpoint to resume from. `has_own_checkpoint` is set if the script names one itself."""
        append({"training": self.id, "attempt": os.environ.get("TRAINYARD_ATTEMPT_ID")})
        chosen = chosen_checkpoint()
        checkpoint = self.find_checkpoint(os.path.realpath(chosen)) if chosen else None
        if checkpoint:
            confirm_resume(checkpoint)
        elif chosen and not has_own_checkpoint:
            say("this training starts from the beginning: no whole checkpoint is known to be its own")
        return checkpoint

    def find_checkpoint(self, chosen: str) -> str | None:
        entries = list(read())
        begins = Counter(it["attempt"] for it in entries if "attempt" in it and it["training"] == self.id)
        # If an attempt has begun it twice, those are two trainings, which differ in a way that cannot be seen.
        if self.id is None or max(begins.values(), default=0) > 1:
            return None
        last_saves = {it["path"]: it for it in entries if "path" in it}
        own = [it for it in entries if "path" in it and it is last_saves[it["path"]] and it["training"] == self.id]
        if any(it["path"] == chosen and "before" in it and it["before"] != stamps(chosen) for it in own):
            return chosen
        intact = [it["path"] for it in own if it.get("after") and it["after"].items() <= stamps(it["path"]).items()]
        return chosen if chosen in intact else next(reversed(intact), None)

    @contextmanager
    def saving(self, *checkpoints: str | os.PathLike[str]) -> Iterator[None]:
        """Records checkpoints to resume from. It does so before their writing too, since a kill may follow that."""
        paths = [os.path.realpath(path) for path in checkpoints]
        for path in paths:
            append({"training": self.id, "path": path, "before": stamps(path)})
        yield
        for path in paths:
            append({"training": self.id, "path": path, "after": stamps(path)})


def say(text: str) -> None:
    print(f"\ntrainyard: {text}", file=sys.stderr, flush=True)


def chosen_checkpoint() -> str | None:
    return CHECKPOINT_FILE.read_text(encoding="utf-8") if CHECKPOINT_FILE.exists() else None


def confirm_resume(checkpoint: str) -> None:
    say(f"this training goes on from {checkpoint}")
    with suppress(OSError):
        RESUMED_FILE.touch()


def stamps(checkpoint: str) -> dict[str, str]:
    """The size and time of each file in a checkpoint."""
    found = {}
    for path in [Path(checkpoint), *Path(checkpoint).rglob("*")]:
        with suppress(OSError):
            if path.is_file():
                found[str(path.relative_to(checkpoint))] = f"{path.stat().st_size} {path.stat().st_mtime_ns}"
    return found


def read() -> Iterator[dict[str, Any]]:
    for line in LEDGER_FILE.read_bytes().splitlines() if LEDGER_FILE.exists() else []:
        # A full disk or a power loss may have cut a line off.
        with suppress(ValueError):
            yield json.loads(line)


def append(entry: dict[str, object]) -> None:
    # A training must not die of this file. Without the line, it may start afresh, and then says so.
    with suppress(OSError), LEDGER_FILE.open("a", encoding="utf-8") as file:
        file.write(f"\n{json.dumps(entry)}")
        file.flush()
        os.fsync(file.fileno())
