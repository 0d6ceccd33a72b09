"""Other queues, each as it is shipped and with its state in a folder of its own."""

from __future__ import annotations

import os
import shlex
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from queues import Queue


def present(folder: Path, slots: int) -> list[AbstractContextManager[Queue]]:
    """Those that are on PATH. The first is task-spooler."""
    known = {"tsp": task_spooler, "hq": hyperqueue, "pueue": pueue, "gflowd": gflow}
    found: list[AbstractContextManager[Queue]] = []
    for program in filter(shutil.which, known):
        home = folder / program
        home.mkdir()
        places = ["HOME", "TMPDIR", "TMUX_TMPDIR", *(f"XDG_{it}" for it in ["RUNTIME_DIR", "CONFIG_HOME", "DATA_HOME"])]
        env = {name: value for name, value in os.environ.items() if name not in ["TMUX", "DBUS_SESSION_BUS_ADDRESS"]}
        found.append(known[program](home, env | dict.fromkeys(places, str(home)), slots))
    return found


@contextmanager
def serving(queue: Queue, command: list[str], probe: list[str]) -> Iterator[None]:
    with subprocess.Popen(command, env=queue.env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None and subprocess.run(probe, env=queue.env, capture_output=True).returncode:
                time.sleep(0.1)
            yield
        finally:
            process.terminate()


@contextmanager
def task_spooler(home: Path, env: dict[str, str], slots: int) -> Iterator[Queue]:
    queue = Queue("task-spooler", ["tsp"], env | {"TS_SOCKET": str(home / "socket"), "TS_SLOTS": str(slots)})
    try:
        yield queue
    finally:
        queue.run("tsp", "-K")


@contextmanager
def hyperqueue(home: Path, env: dict[str, str], slots: int) -> Iterator[Queue]:
    queue = Queue("HyperQueue", ["hq", "submit", f"--cwd={home}"], env, lambda jobs: [f"--array=1-{jobs}"])
    server = ["hq", "server", "start", "--host=127.0.0.1", f"--journal={home}/journal"]
    with (
        serving(queue, server, ["hq", "server", "info"]),
        serving(queue, ["hq", "worker", "start", f"--cpus={slots}"], ["hq", "worker", "wait", "1"]),
    ):
        yield queue


@contextmanager
def pueue(_: Path, env: dict[str, str], slots: int) -> Iterator[Queue]:
    queue = Queue("pueue", ["pueue", "add"], env, takes_a_line=True, is_slow=True)
    with serving(queue, ["pueued"], ["pueue", "parallel", str(slots)]):
        yield queue


@contextmanager
def gflow(home: Path, env: dict[str, str], slots: int) -> Iterator[Queue]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        (home / "gflow").mkdir()
        (home / "gflow/gflow.toml").write_text(f"[daemon]\nhost = '127.0.0.1'\nport = {free.getsockname()[1]}\n")
    # It has no slots, so each job books that share of the memory.
    share = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") * 0.9 / slots / 2**20
    submit = ["gbatch", "--auto-close", f"--memory={share:.0f}M"]
    queue = Queue("gflow", submit, env, lambda jobs: [f"--array=1-{jobs}"], is_slow=True)
    # Its jobs run in a login shell, and end by calling gcancel.
    (home / ".profile").write_text(f"export PATH={shlex.quote(env['PATH'])}\n")
    queue.run("gflowd", "up")
    try:
        while subprocess.run(["gqueue"], env=env, capture_output=True).returncode:
            time.sleep(0.1)
        yield queue
    finally:
        queue.run("gflowd", "down")
        subprocess.run(["tmux", "kill-server"], env=env, capture_output=True, check=False)
