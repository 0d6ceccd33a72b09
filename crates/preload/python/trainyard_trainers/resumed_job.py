"""What a job from `trainyard resume` has of the job before it: copies of its checkpoints, with its paths in them."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

WORK_FOLDER = Path(__file__).parents[3]
# The supervisor writes this once it has made the copies, which keep the times of their originals.
RECORD_FILE = WORK_FOLDER / "carried.json"
# The copies of what lay outside the old job's own folders, each under the whole path of its original.
COPIES_FOLDER = WORK_FOLDER / "carried"
RECORD: dict[str, Any] = json.loads(RECORD_FILE.read_text(encoding="utf-8")) if RECORD_FILE.exists() else {}


def has_saved(checkpoint: str) -> bool:
    """Whether it was an earlier job that saved this checkpoint."""
    if not RECORD:
        return False
    times = [path.stat().st_mtime_ns for path in [Path(checkpoint), *Path(checkpoint).rglob("*")] if path.is_file()]
    return bool(times) and max(times) <= RECORD_FILE.stat().st_mtime_ns


def moved(path: str) -> str:
    """For a path in an earlier job's own folders, that in this job's. Any other stays as it is."""
    for old, new in RECORD.get("moves", []):
        if path == old or path.startswith(f"{old}/"):
            return str(new + path[len(old) :])
    return path


def copy_of(path: str) -> str:
    """This job's copy of an earlier job's checkpoint, or else `path`."""
    copies = [moved(path), f"{COPIES_FOLDER}{os.path.realpath(path)}"]
    return next((copy for copy in copies if copy != path and os.path.exists(copy)), path)


def is_carried(path: str, checkpoint: str | None) -> bool:
    """Whether `checkpoint` is the untouched copy that this job was given, and `path` names that or its original."""
    if not checkpoint or not has_saved(checkpoint):
        return False
    names = [path, moved(os.path.realpath(path)), copy_of(path)]
    return os.path.realpath(checkpoint) in map(os.path.realpath, names)


def original_of(copy: Path) -> Path:
    """Where a checkpoint lay that has been copied from outside the old job's own folders."""
    return Path("/", copy.relative_to(COPIES_FOLDER)) if COPIES_FOLDER in copy.parents else copy


def fail(reason: str, way_out: str) -> SystemExit:
    return SystemExit(f"trainyard: cannot go on from job {RECORD['job']}: {reason}; {way_out}")
