"""Telling a job's trainings apart, so that each is known again in the next attempt, and in a job that resumes this one.

A job may train several times, in stages or folds, and skip those that are done. So neither their order nor their
folders identify them. Their place in the program does: the calls that lead there, the arguments, the variables that the
job has set for the process, and each loop's turn.

The job's parameters may have other values next time. So each word of a place is also noted with those values left out,
and two words agree if they are equal in one of these forms. Only hashes are noted, since a word may be a secret.
"""

from __future__ import annotations

import ast
import hashlib
import itertools
import json
import linecache
import os
import re
import sys
import sysconfig
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from . import STARTING_ENVIRONMENT

# The supervisor writes this, with the job's `command`, `folder`, `params` and `paths`, and hashes of its `variables`.
ATTEMPT = json.loads((Path(__file__).parent.parent / "attempt.json").read_text(encoding="utf-8"))
# These call a training again and again, with values that another attempt may draw differently.
SEARCH_MODULES = ("optuna.", "ray.tune.", "hyperopt.", "skopt.", "sklearn.", "wandb.agents.", "hydra_plugins.")
HYDRA_MULTIRUN = "hydra._internal.core_plugins.basic_launcher"
# A date, a time, a port or a pid among the arguments is new in each attempt.
CHANGING_NUMBER = re.compile(r"20\d\d[-_]?\d\d[-_]?\d\d[\d_T:.-]*|(?<![\d.])\d{5,}")
# So is a UUID, a random name or a temporary folder in a variable.
RANDOM_NAME = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\b[0-9a-f]{8,}\b|\btmp[.\w]\w{6,}", re.IGNORECASE)
# So is what `date` prints.
PRINTED_DATE = re.compile(r"\b\w{3},? +(\w{3} +\d\d?|\d\d? \w{3} \d{4}) \d\d:\d\d:\d\d( [AP]M)?|\b\d\d:\d\d:\d\d\b")
# Shells, launchers, clusters and libraries set these, and they say where a process runs rather than what it trains.
PLUMBING_VARIABLE = re.compile(
    r"_.*|SHLVL|OLDPWD|HOSTNAME|TMP|TE?MPDIR|.*(_PORT|_ADDR|_VISIBLE_DEVICES|_NUM_THREADS|_API_KEY)|PORT"
    r"|(.*_)?(HF|HUB|API|AUTH|ACCESS|SESSION|GITHUB)_TOKEN"
    r"|(MAN|INFO|C|F|NLS|CLASS|MODULE|LIBRARY_|(C|CPLUS)_INCLUDE_|PKG_CONFIG_|CMAKE_PREFIX_)?PATH"
    r"|(LOCAL|GROUP|ROLE|NODE|CROSS)_(RANK|WORLD_SIZE)|WORLD_SIZE|(LOCAL|CROSS)_SIZE|ROLE_NAME|NNODES"
    r"|(TRAINYARD|SLURM|SRUN|PMI|OMPI|KUBERNETES|TORCH|PYTORCH|PET_|PL_|ACCELERATE|FSDP|DEEPSPEED|NCCL|CUDA|GPU_|ROCR"
    r"|KMP_|LD_|LC_|XDG_|PYTHON|WANDB|MLFLOW|TENSORBOARD).*"
)
MAX_VALUES_IN_A_WORD = 6
STANDARD_LIBRARY = sysconfig.get_path("stdlib")


class UnknownTurn(Exception):
    """Nothing tells one turn of a loop from the next."""


class Place(NamedTuple):
    """Where a training begins. Each word is a table from its forms to the names of the values that those leave out."""

    calls: str
    words: list[dict[str, list[str]]]
    # What a loop may have drawn at random. A parameter shows here once more, so these do not count as its uses.
    settings: list[dict[str, list[str]]]
    # So many of the words, at their end, are the values of loop variables.
    turns: int

    def without_surroundings(self) -> Place:
        """Leaves out the arguments and the variables, which the job's shell may have computed."""
        return self._replace(words=[self.words[0], *self.words[len(self.words) - self.turns :]])

    def distance_from(self, earlier: Place) -> int | None:
        """How many of its words and settings have other values of the job's in them. None is for another training."""
        if (self.calls, len(self.words), len(self.settings)) != (
            earlier.calls,
            len(earlier.words),
            len(earlier.settings),
        ):
            return None
        in_words = list(map(changed_values, self.words, earlier.words))
        in_settings = list(map(changed_values, self.settings, earlier.settings))
        if not all(in_settings) or not any(map(is_within_uses, itertools.product(*in_words))):
            return None
        return sum(len(choices[0]) for choices in in_words + in_settings)


def changed_values(forms: dict[str, list[str]], earlier_forms: dict[str, list[str]]) -> list[list[str]]:
    """Each smallest choice of values whose change explains how a word differs. It has several if values are equal."""
    shared = [names for form, names in forms.items() if form in earlier_forms]
    return [names for names in shared if len(names) == min(map(len, shared))]


def is_within_uses(changes: tuple[list[str], ...]) -> bool:
    """A digit may be a fold's number too, as when `epochs` goes from 1 to 2 while `--fold` does."""
    counts = Counter(name for names in changes for name in names)
    return all(len(param["value"]) > 1 or counts[param["name"]] <= param["uses"] for param in ATTEMPT["params"])


def identify(settings: object) -> Place | None:
    """The place of the training that the caller begins, if it can be known again. A loop may draw its `settings`."""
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
    words = [forms_of(word, [CHANGING_NUMBER]) for word in arguments()]
    words += [forms_of(word, [PRINTED_DATE, RANDOM_NAME, CHANGING_NUMBER]) for word in own_variables()]
    words += [forms_of(turn, []) for turn in turns]
    drawn = [forms_of(setting, []) for setting in repr(settings).split(", ")] if turns else []
    return Place(digest(repr(calls)), words, drawn, len(turns))


def digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def arguments() -> list[str]:
    """Leaves out those that a launcher adds, and those that a `bool` parameter does."""
    optional = {word for param in ATTEMPT["params"] for word in param["optional_arguments"]}
    given = [word for word in sys.argv[1:] if word not in optional and not re.match(r"--local[-_]rank=", word)]
    return [os.path.basename(sys.argv[0]), *given]


def own_variables() -> list[str]:
    """The variables that the job's own shell or scripts have set for this process, as in `FOLD=1 python train.py`."""
    from_start = set(ATTEMPT["variables"])
    variables = {name: value for name, value in STARTING_ENVIRONMENT.items() if not is_plumbing(name, value)}
    # Only a shell sets this, and the folder may be all that differs between two folds.
    variables["PWD"] = STARTING_ENVIRONMENT.get("PWD", "")
    words = [f"{name}={value}" for name, value in sorted(variables.items())]
    return [word for word in words if digest(word) not in from_start]


def is_plumbing(name: str, value: str) -> bool:
    # Without a launcher this may be the rank of a LoRA.
    if name == "RANK":
        return "WORLD_SIZE" in STARTING_ENVIRONMENT
    # This may be a temperature.
    if name == "TEMP":
        return value.startswith("/")
    return PLUMBING_VARIABLE.fullmatch(name) is not None


def forms_of(word: str, changing: list[re.Pattern[str]]) -> dict[str, list[str]]:
    """The word as it is, and with each choice of the job's values in it replaced by their names."""
    for name, path in sorted(ATTEMPT["paths"].items(), key=lambda item: -len(item[1])):
        word = word.replace(path, name).replace(os.path.realpath(path), name)
    found = sorted({(it.span(), param["name"]) for param in ATTEMPT["params"] for it in occurrences(param, word)})
    found = found[:MAX_VALUES_IN_A_WORD]
    forms: dict[str, list[str]] = {}
    for count in range(len(found) + 1):
        for choice in itertools.combinations(found, count):
            if any(before[0][1] > after[0][0] for before, after in zip(choice, choice[1:])):
                continue
            form = word
            for (start, end), name in reversed(choice):
                form = f"{form[:start]}{{{{{name}}}}}{form[end:]}"
            for pattern in changing:
                form = pattern.sub("", form)
            forms.setdefault(digest(form), [name for _, name in choice])
    return forms


def occurrences(param: dict[str, Any], word: str) -> Iterator[re.Match[str]]:
    """Where `word` has the parameter's value, as it was given or as Python prints it, but not within another number."""
    spellings = {param["value"]}
    with suppress(ValueError):
        spellings.add(repr(float(param["value"])))
    for spelling in spellings - {""}:
        yield from re.finditer(rf"(?<!\d)(?<!\d\.){re.escape(spelling)}(?!\.?\d)", word)


def is_users_code(frame: FrameType) -> bool:
    path = frame.f_code.co_filename
    return not path.startswith((STANDARD_LIBRARY, os.path.dirname(__file__), "<")) and "-packages/" not in path


def call_at(source: list[str], line: int) -> tuple[str, int] | None:
    """A line's text, and how many like it come before. Its number would change with any edit above it."""
    lines = [text.strip() for text in source[:line]]
    return (lines[-1], lines[:-1].count(lines[-1])) if 0 < line <= len(source) else None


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
