"""Measures what recorded code, a snapshot, an environment and a data set cost. Run it through scripts/bench."""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

from queues import Queue, trainyard

ROUNDS = 15
TREE_FILES = 10_000
# With their bytecode, about as many files as PyTorch brings.
PACKAGE_MODULES = 10_000
SHARDS, SHARD_BYTES = 1000, 10 * 2**30 // 1000
PROJECT_FILES = 1000
DATA_FILES = 1_000_000
LIMITS_MS = {"record": 15, "crowd": 400, "resubmit": 200, "environment": 50, "data": 100}


def objects(home: Path) -> set[Path]:
    return set(home.glob("content/*/objects/*/*"))


def commit_project(queue: Queue, files: int) -> None:
    for number in range(files):
        file = Path(f"part{number // 1000}/folder{number // 20}/file{number}.py")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"value = {number}\n" * 300)
    identity = ["-c", "user.name=bench", "-c", "user.email=bench@localhost", "-c", "gc.auto=0"]
    for words in (["init"], ["add", "."], ["commit", "-m", "all"]):
        queue.run("git", *identity, *words)


def recording(queue: Queue, binary: str) -> list[float]:
    """What a submit takes, less that of one with live code."""
    submit = [binary, "submit", "--hold"]
    command = ["--", "python3", "part0/folder0/file0.py"]
    print(f"  the first submit: {queue.timed_ms(*submit, *command):.0f} ms")
    pairs = [(queue.timed_ms(*submit, *command), queue.timed_ms(*submit, "--live-code", *command)) for _ in range(60)]
    print(f"  a whole submit: {statistics.median(whole for whole, _ in pairs):.1f} ms")
    return [whole - live for whole, live in pairs]


def record(queue: Queue, binary: str) -> list[float]:
    commit_project(queue, PROJECT_FILES)
    # Files that are newer than this are read again, by git too.
    time.sleep(2)
    queue.run("git", "status")
    times = recording(queue, binary)
    starts = [latency(queue, binary) - latency(queue, binary, "--live-code") for _ in range(ROUNDS)]
    print(f"  added from the submit to the first instruction: {statistics.median(starts):.0f} ms")
    return times


def crowd(queue: Queue, binary: str) -> list[float]:
    commit_project(queue, 20)
    for number in range(DATA_FILES):
        folder = Path(f"images/class{number % 1000}" if number % 2 else ".")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.json").touch()
    Path(".gitignore").write_text("*.json\n")
    return recording(queue, binary)


def resubmit(queue: Queue, binary: str, home: Path) -> list[float]:
    commit_project(queue, TREE_FILES)
    submit = [binary, "submit", "--snapshot", "--hold", "--", "true"]
    print(f"  the first submit of the tree: {queue.timed_ms(*submit):.0f} ms")
    times = []
    for turn in range(ROUNDS):
        before = objects(home)
        Path("part0/folder0/file0.py").write_text(f"value = 'turn {turn}'\n")
        times.append(queue.timed_ms(*submit))
        files = [path for path in objects(home) - before if not path.read_bytes().startswith(b'["')]
        if len(files) != 1 or len(objects(home) - before) != 4:
            sys.exit("a resubmit has stored more than one file and the listings of its three folders")
    return times


def latency(queue: Queue, binary: str, *flags: str) -> float:
    """From the submit to the job's first instruction."""
    began = time.time()
    output = queue.run(binary, "run", *flags, "--", "date", "+%s.%N")
    return (float(output.split()[-1]) - began) * 1000


def added(queue: Queue, binary: str, *flags: str) -> list[float]:
    print(f"  the first job with {' '.join(flags)}: {latency(queue, binary, *flags) / 1000:.1f} s")
    return [latency(queue, binary, *flags) - latency(queue, binary) for _ in range(ROUNDS)]


def environment(queue: Queue, binary: str) -> list[float]:
    with zipfile.ZipFile("big-1-py3-none-any.whl", "w") as wheel:
        for number in range(PACKAGE_MODULES):
            wheel.writestr(f"big/part{number // 500}/folder{number // 10}/module{number}.py", f"value = {number}\n")
        wheel.writestr("big-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: big\nVersion: 1\n")
        wheel.writestr("big-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("big-1.dist-info/RECORD", "".join(f"{name},,\n" for name in wheel.namelist()))
    Path("requirements.txt").write_text(f"--no-index\n--find-links {Path.cwd().as_uri()}\nbig\n")
    return added(queue, binary, "--install-deps")


def data(queue: Queue, binary: str) -> list[float]:
    for number in range(SHARDS):
        with Path(f"shard{number}").open("wb") as shard:
            shard.write(os.urandom(64))
            shard.truncate(SHARD_BYTES)
    print(f"  data add of 10 GiB: {queue.timed_ms(binary, 'data', 'add', 'set', '.') / 1000:.1f} s")
    # Now all is hashed again, and nothing is sent.
    for file in Path().iterdir():
        file.touch()
    began = time.perf_counter()
    add = subprocess.Popen(
        [binary, "data", "add", "set", "."], env=queue.env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    _, status, usage = os.wait4(add.pid, 0)
    seconds = time.perf_counter() - began
    if status != 0:
        sys.exit("data add has failed")
    cores, memory = (usage.ru_utime + usage.ru_stime) / seconds, usage.ru_maxrss / 1024
    print(f"  hashing it: {seconds:.1f} s, on {cores:.2f} of {os.cpu_count()} cores, in at most {memory:.0f} MiB")
    return added(queue, binary, "--data", "set")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--uv", required=True, help="the folder that has uv")
    parser.add_argument("--dir", help="where the state folder goes; it needs 25 GB")
    parser.add_argument("--only", choices=LIMITS_MS, action="append", help="this measure, and no other")
    arguments = parser.parse_args()
    binary, is_over = arguments.binary, False
    for name in arguments.only or LIMITS_MS:
        limit = LIMITS_MS[name]
        with tempfile.TemporaryDirectory(dir=arguments.dir) as folder:
            home, work = Path(folder, "home"), Path(folder, "work")
            work.mkdir()
            os.chdir(work)
            # The state folder may be inside a repository, and these folders are to be none of it.
            subprocess.run(["git", "init", "--quiet"], check=True)
            env = {"PATH": f"/usr/bin:/bin:{arguments.uv}", "UV_CACHE_DIR": f"{folder}/uv"}
            with trainyard(name, binary, home, env) as queue:
                if name == "resubmit":
                    times = resubmit(queue, binary, home)
                else:
                    measures = {"record": record, "crowd": crowd, "environment": environment, "data": data}
                    times = measures[name](queue, binary)
            os.chdir("/")
        median = statistics.median(times)
        print(f"{name}: median {median:.0f} ms, from {min(times):.0f} to {max(times):.0f} (limit {limit})")
        is_over |= median >= limit
    sys.exit(is_over)


if __name__ == "__main__":
    main()
