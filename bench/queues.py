"""What the benchmarks share: a queue to submit to, and what a process uses."""

from __future__ import annotations

import json
import os
import shlex
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Queue:
    name: str
    submit_prefix: list[str]
    env: dict[str, str]
    # The flags that make a submit so many jobs, if it has any.
    array: Callable[[int], list[str]] | None = None
    # It joins a job's arguments into a line for a shell.
    takes_a_line: bool = False
    # It takes a tenth of a second or more for a job, so it gets fewer.
    is_slow: bool = False

    def run(self, *arguments: str) -> str:
        done = subprocess.run(arguments, env=self.env, stdin=subprocess.DEVNULL, capture_output=True, check=True)
        return done.stdout.decode()

    def timed_ms(self, *arguments: str) -> float:
        began = time.perf_counter()
        self.run(*arguments)
        return (time.perf_counter() - began) * 1000

    def submit(self, script: str) -> None:
        self.call(["/bin/sh", "-c", script])

    def call(self, command: list[str], flags: Sequence[str] = ()) -> None:
        # posix_spawn, and no pipes: task-spooler's client stays on to run the job.
        argv = [*self.submit_prefix, *flags, "--", *([shlex.join(command)] if self.takes_a_line else command)]
        quiet = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in range(3)]
        _, status = os.waitpid(os.posix_spawnp(argv[0], argv, self.env, file_actions=quiet), 0)
        if status != 0:
            sys.exit(f"{self.name} refused a job")


@contextmanager
def trainyard(name: str, binary: str, folder: Path, env: dict[str, str], slots: int = 1) -> Iterator[Queue]:
    env = {**os.environ, **env, "TRAINYARD_HOME": str(folder)}
    queue = Queue(name, [binary, "submit"], env, lambda jobs: [f"--array=1-{jobs}"])
    queue.run(binary, "daemon", "start", f"--max-parallel={slots}")
    try:
        yield queue
    finally:
        queue.run(binary, "daemon", "stop")


@contextmanager
def fake_gpus(library: Path, folder: Path, count: int) -> Iterator[dict[str, str]]:
    cards = [f"GPU-{uuid.uuid4()}" for _ in range(count)]
    (folder / "libnvidia-ml.so.1").symlink_to(library.resolve())
    (folder / "nvml.json").write_text(json.dumps({"cards": [{"uuid": card, "memory": 24 << 30} for card in cards]}))
    try:
        yield {"LD_LIBRARY_PATH": str(folder), "FAKE_NVML": str(folder / "nvml.json")}
    finally:
        for card in cards:
            Path(f"/tmp/.trainyard-{card}.lock").unlink(missing_ok=True)


def mib(pid: int, field: str, table: str = "smaps_rollup") -> float:
    lines = Path(f"/proc/{pid}/{table}").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:")) / 1024


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
