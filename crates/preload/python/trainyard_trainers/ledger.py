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

from . import resumed_job
from .identity import ATTEMPT, Place, digest, identify
from .optimizers import Options
from .shell import starts_script_once

PYTHON_FOLDER = Path(__file__).parent.parent
# These two last for an attempt. The supervisor writes the first, and warns if the second is missing in the end.
CHECKPOINT_FILE = PYTHON_FOLDER / "checkpoint"
RESUMED_FILE = PYTHON_FOLDER / "resumed"
# This lasts for the job, in its work folder, and a resume gets a copy. Only a training's first rank uses it.
LEDGER_FILE = PYTHON_FOLDER.parent.parent / "trainings.jsonl"


class Training:
    """A call that is about to train. Its first rank may be another process, which gets a copy."""

    def __init__(self, settings: object) -> None:
        self.place = identify(settings)
        # Only the first rank has this, from `begin` on.
        self.id: str | None = None

    def begin(self, named: str | os.PathLike[str] | None) -> str | None:
        """Returns the checkpoint to resume from. `named` is the one that the script itself asks for."""
        attempt = os.environ.get("TRAINYARD_ATTEMPT_ID")
        chosen = chosen_checkpoint()
        known_id = self.find_id() or self.find_interrupted(attempt)
        self.id = known_id or (digest(repr([attempt, self.place])) if self.place else None)
        names_carried = bool(named and not RESUMED_FILE.exists() and resumed_job.is_carried(os.fspath(named), chosen))
        if chosen and self.may_claim(chosen):
            append({"training": self.id, "path": os.path.realpath(chosen), "after": stamps(chosen)})
        elif chosen and not names_carried and known_id is None:
            # This comes before the entry, by which a retry would take the training for one of the old job's.
            refuse_to_start_afresh(chosen)
        append({"training": self.id, "attempt": attempt, "place": self.place})
        checkpoint = self.find_checkpoint(os.path.realpath(chosen)) if chosen else None
        if not checkpoint and names_carried:
            # The original may have been written over since it was copied.
            checkpoint = chosen
        if checkpoint:
            confirm_resume(checkpoint)
        elif chosen:
            # A training that was only just begun, after others had saved, loses nothing.
            savers = {it["training"] for it in read() if "path" in it}
            if self.id in savers or not savers:
                refuse_to_start_afresh(chosen)
            if not named:
                say("this training starts from the beginning: no whole checkpoint is known to be its own")
        return checkpoint

    def finish(self) -> None:
        """Records that the training has come to its end. On any rank but the first it does nothing."""
        if self.id:
            append({"training": self.id, "finished": True})

    def find_id(self) -> str | None:
        """The id of the nearest training that has begun before, unless another is as near."""
        places = {it["training"]: Place(*it["place"]) for it in read() if it.get("place")}
        distances = {name: self.place.distance_from(place) for name, place in places.items()} if self.place else {}
        least = min((it for it in distances.values() if it is not None), default=None)
        nearest = [name for name, distance in distances.items() if distance is not None and distance == least]
        return nearest[0] if len(nearest) == 1 else None

    def find_interrupted(self, attempt: str | None) -> str | None:
        """The id of the training that was cut short, if this can only be that one with other arguments or variables.

        A shell may compute those anew in each attempt, as with `SEED=$RANDOM`. But they are also all that tells apart
        the folds of a shell's loop, so the job must have no way to start the script twice.
        """
        marks = [it for it in read() if "attempt" in it or "finished" in it]
        unfinished = [it for it in {it["training"]: it for it in marks}.values() if "attempt" in it]
        if not self.place or len(unfinished) != 1 or any(it.get("attempt") == attempt for it in marks):
            return None
        last = unfinished[0]
        # With any later mark, another training has run beside it or after it.
        if last is not marks[-1] or not last["place"]:
            return None
        distance = self.place.without_surroundings().distance_from(Place(*last["place"]).without_surroundings())
        is_same = distance is not None and starts_script_once(ATTEMPT["command"], ATTEMPT["folder"])
        return last["training"] if is_same else None

    def may_claim(self, chosen: str) -> bool:
        """The job that this one resumes may have had no `trainer`. Its one training is then taken to be our first."""
        is_unassigned = resumed_job.RECORD.get("is_unassigned") and chosen == resumed_job.RECORD["checkpoint"]
        return bool(is_unassigned and self.place and not self.place.turns and not any(read()))

    def find_checkpoint(self, chosen: str) -> str | None:
        entries = list(read())
        begins = Counter(it["attempt"] for it in entries if "attempt" in it and it["training"] == self.id)
        # If an attempt has begun it twice, those are two trainings, which differ in a way that cannot be seen.
        if self.id is None or max(begins.values(), default=0) > 1:
            return None
        saves = [{**it, "path": os.path.realpath(it["path"])} for it in entries if "path" in it]
        last_saves = {it["path"]: it for it in saves}
        own = [it for it in saves if it is last_saves[it["path"]] and it["training"] == self.id]
        if any(it["path"] == chosen and "before" in it and it["before"] != stamps(chosen) for it in own):
            return chosen
        intact = [it["path"] for it in own if it.get("after") and it["after"].items() <= stamps(it["path"]).items()]
        return chosen if chosen in intact else next(reversed(intact), None)

    def note_options(self, options: Options, checkpoint: str | None) -> Options | None:
        """Records how the optimizers are set up. Returns how they were for the attempt that saved `checkpoint`."""
        params = digest(repr(ATTEMPT["params"]))
        latest = as_saved = None
        for entry in read():
            if entry["training"] == self.id and "options" in entry:
                # With the same parameters, only chance changes an option, as in a search for the learning rate.
                latest = options if entry["params"] == params else entry["options"]
            elif checkpoint and "path" in entry and os.path.realpath(entry["path"]) == checkpoint:
                as_saved = latest
        append({"training": self.id, "options": options, "params": params})
        return as_saved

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


def refuse_to_start_afresh(chosen: str) -> None:
    """Ends a job from `trainyard resume` whose first training would start from nothing."""
    if resumed_job.has_saved(chosen) and not RESUMED_FILE.exists():
        raise resumed_job.fail(
            f"{chosen} is not known to be a whole checkpoint of this training",
            f"give it to the script by --resume-arg, or `rerun {resumed_job.RECORD['job']}`",
        )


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
