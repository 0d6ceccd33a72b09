"""Telling a job's trainings apart, so that each is known again in the next attempt.

A job may train several times, in stages or folds, and skip those that are done. So neither their order nor their
folders identify them. Their place in the program does: its arguments, the calls that lead there, and each loop's turn.
"""

from __future__ import annotations

import ast
import hashlib
import linecache
import os
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from types import FrameType

# These call a training again and again, with values that another attempt may draw differently.
SEARCH_MODULES = ("optuna.", "ray.tune.", "hyperopt.", "skopt.", "sklearn.", "wandb.agents.", "hydra_plugins.")
HYDRA_MULTIRUN = "hydra._internal.core_plugins.basic_launcher"
# A date, a time, a port or a pid among the arguments is new in each attempt.
CHANGING_NUMBER = re.compile(r"20\d\d[-_]?\d\d[-_]?\d\d[\d_T:.-]*|(?<![\d.])\d{5,}")
STANDARD_LIBRARY = sysconfig.get_path("stdlib")


class UnknownTurn(Exception):
    """Nothing tells one turn of a loop from the next."""


def identify(settings: object) -> str | None:
    """Names the training that the caller begins, if it can be known again. A loop may draw its `settings` at random."""
    calls: list[object] = []
    turns: list[str] = []
    try:
        for frame, line in traceback.walk_stack(sys._getframe()):
            module = frame.f_globals.get("__name__", "")
            if module.startswith((*SEARCH_MODULES, HYDRA_MULTIRUN)):
                return None
            if is_users_code(frame):
                source = linecache.getlines(frame.f_code.co_filename)
                calls.append(call_at(source, line))
                turns += loop_values(frame, "".join(source), line)
    except UnknownTurn:
        return None
    arguments = [CHANGING_NUMBER.sub("", it) for it in [os.path.basename(sys.argv[0]), *sys.argv[1:]]]
    return hashlib.sha256(repr([arguments, calls, turns, settings if turns else None]).encode()).hexdigest()[:16]


def is_users_code(frame: FrameType) -> bool:
    path = frame.f_code.co_filename
    return not path.startswith((STANDARD_LIBRARY, os.path.dirname(__file__), "<")) and "-packages/" not in path


def call_at(source: list[str], line: int) -> tuple[str, int] | None:
    """A line's text, and how many like it come before. Its number would change with any edit above it."""
    return (source[line - 1], source[: line - 1].count(source[line - 1])) if 0 < line <= len(source) else None


def loop_values(frame: FrameType, source: str, line: int) -> Iterator[str]:
    """Yields the variables of the loops that are around `line`, within the frame's own function."""
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return
    for node in ast.walk(tree):
        first, last = getattr(node, "lineno", 0), getattr(node, "end_lineno", 0)
        if not frame.f_code.co_firstlineno <= first <= line <= last:
            continue
        if isinstance(node, ast.While):
            raise UnknownTurn
        for loop in [node] if isinstance(node, ast.For) else getattr(node, "generators", []):
            names = [it.id for it in ast.walk(loop.target) if isinstance(it, ast.Name) and it.id in frame.f_locals]
            values = [repr(frame.f_locals[name]) for name in names]
            # An object's address is no name for it.
            known = [value for value in values if " at 0x" not in value]
            if values and not known:
                raise UnknownTurn
            yield from known
