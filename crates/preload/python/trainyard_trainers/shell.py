"""Reading from a job's command whether it starts a script only once. Whatever is in doubt counts as several times."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path

COMMENT = re.compile(r"^\s*#.*", re.MULTILINE)
LOOP_START = re.compile(r"(?:^|[;\s])do\s")
LOOP_END = re.compile(r"(?:^|[;&])\s*done(?=$|[\s;&|<>)])", re.MULTILINE)
# A function may be called again, and these programs run a command for each of their inputs.
REPEATER = re.compile(r"\(\s*\)\s*[{(]|\bfunction\s|\b(xargs|parallel)\s|\s-exec\s")
ASSIGNMENT = re.compile(r"(?:^|[;&|()\s])([A-Za-z_]\w*)=([^\s;]*)")
SHELL_SUFFIXES = (".sh", ".bash", ".sbatch", ".slurm")
SHELL_SHEBANG = re.compile(rb"#!.*\b(ba|da|z)?sh\b")
MAX_DEPTH = 4
SEVERAL = 2


def starts_script_once(command: str, folder: str) -> bool:
    """Whether `command`, run in `folder`, has one place that starts this process's script, and that is in no loop."""
    module = getattr(getattr(sys.modules["__main__"], "__spec__", None), "name", None)
    name = f"-m\\s*{re.escape(module.removesuffix('.__main__'))}" if module else re.escape(Path(sys.argv[0]).name)
    return count_starts(command, re.compile(rf"(?<![\w.-]){name}(?![\w./-])"), [folder, os.getcwd()], 0) == 1


def count_starts(text: str, script: re.Pattern[str], folders: list[str], depth: int) -> int:
    text = COMMENT.sub("", text)
    starts = {it.start(): 1 for it in script.finditer(text)}
    for word in re.finditer(r"[\w./~+-]+", text):
        if inner := shell_script(word[0], folders):
            starts[word.start()] = count_starts(inner, script, folders, depth + 1) if depth < MAX_DEPTH else SEVERAL
    return sum(count * (SEVERAL if may_repeat(text[:at]) else 1) for at, count in starts.items() if count)


def may_repeat(before: str) -> bool:
    """Whether the command that follows this text may stand for more than one training."""
    is_in_loop = len(LOOP_START.findall(before)) > len(LOOP_END.findall(before))
    # With two values for one variable, the shell may choose a fold by what is done. `PATH=bin:$PATH` is no such value.
    assigned = [name for name, value in set(ASSIGNMENT.findall(before)) if not re.search(rf"\${{?{name}\b", value)]
    return is_in_loop or REPEATER.search(before) is not None or len(set(assigned)) < len(assigned)


def shell_script(word: str, folders: list[str]) -> str | None:
    """The text of the shell script that `word` names. A variable may stand for the folder before a `/`."""
    names = [os.path.expanduser(word), word.partition("/")[2], os.path.basename(word)]
    for path in filter(os.path.isfile, (os.path.join(folder, name) for name in names for folder in folders)):
        try:
            with open(path, "rb") as file:
                start = file.readline(200)
                if path.endswith(SHELL_SUFFIXES) or SHELL_SHEBANG.match(start):
                    return (start + file.read()).decode(errors="replace")
        except OSError:
            # The shell cannot run such a file either.
            continue
    return None
