"""Measures the whole product beside other queues, and at scale. Run it through scripts/bench."""

from __future__ import annotations

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import Any

import history
import peers
from api import rate
from latency import end_to_start, jobs_a_second, submit_to_start, sync_ms, take_stamp
from queues import Queue, fake_gpus, mib, trainyard

QUEUED, FINISHED = 100_000, 1_000_000
RUNNING = 200
POST = """wrk.method, wrk.body = "POST", '{"command": ["true"]}'"""


@dataclass
class Bench:
    binary: str
    fake_nvml: Path
    folder: Path
    misses: list[str] = field(default_factory=list)

    def judge(self, what: str, figure: float, most: float = float("inf"), least: float = 0) -> None:
        is_met = least <= figure <= most
        self.misses += [] if is_met else [what]
        bound = f"at least {least:g}" if least else f"at most {most:g}"
        print(f"  {what:58} {figure:9.2f}  {bound}{'' if is_met else '  MISSED'}", flush=True)

    @contextmanager
    def ours(self, slots: int, gpus: int = 0) -> Iterator[Queue]:
        with tempfile.TemporaryDirectory(dir=self.folder) as home, fake_gpus(self.fake_nvml, Path(home), gpus) as env:
            name = "trainyard, fake GPUs" if gpus else "trainyard"
            with trainyard(name, self.binary, Path(home), env if gpus else {}, slots) as queue:
                yield queue

    @contextmanager
    def beside_peers(self, slots: int) -> Iterator[list[Queue]]:
        with tempfile.TemporaryDirectory(dir=self.folder) as homes, ExitStack() as stack:
            every = [*peers.present(Path(homes), slots), self.ours(slots), self.ours(slots, gpus=slots)]
            yield [stack.enter_context(queue) for queue in every]

    def status(self, queue: Queue) -> Any:
        return json.loads(queue.run(self.binary, "daemon", "status", "--json"))

    def interleave(self, queues: list[Queue], measure: Callable[[Queue], float], rounds: int) -> dict[str, float]:
        """In turns, so that a change in the machine's load hits all alike. The first round warms up."""
        samples: dict[str, list[float]] = {queue.name: [] for queue in queues}
        for number in range(rounds + 1):
            for queue in queues:
                if not queue.is_slow or number <= max(2, rounds // 10):
                    samples[queue.name].append(measure(queue))
        for name, figures in samples.items():
            low, median, high = statistics.quantiles(figures[1:], method="inclusive")
            print(f"  {name:24} {median:9.2f}  ({low:.2f} to {high:.2f})")
        return {name: statistics.median(figures[1:]) for name, figures in samples.items()}

    def judge_ours(self, medians: dict[str, float], peer: float, **bound: float) -> None:
        for name in filter(lambda name: name.startswith("trainyard"), medians):
            self.judge(f"{name}, against task-spooler", medians[name] / peer, **bound)

    def starts(self) -> None:
        with self.beside_peers(1) as queues:
            for title, measure in [("Submit", submit_to_start), ("One job's end", end_to_start)]:
                print(f"\n{title} to the next first instruction, ms")
                medians = self.interleave(queues, partial(measure, folder=self.folder), 60)
                self.judge_ours(medians, medians["task-spooler"], most=1.75)

    def rates(self) -> None:
        with self.beside_peers(2) as queues:
            print("\n300 `true` jobs in 2 slots, one call each, jobs a second")
            medians = self.interleave(queues, partial(jobs_a_second, folder=self.folder, as_array=False), 5)
            self.judge_ours(medians, medians["task-spooler"], least=0.33)
            print("\nThe same as one array, beside task-spooler's calls")
            able = [queue for queue in queues if queue.array or queue is queues[0]]
            medians = self.interleave(able, partial(jobs_a_second, folder=self.folder, as_array=True), 5)
            self.judge_ours(medians, medians["task-spooler"], least=0.5)

    def submit_over_http(self, queue: Queue, jobs: int) -> list[float]:
        """Behind a job that blocks the queue, until it has so many. Gives the rate of each second."""
        queue.run(self.binary, "daemon", "start", "--listen", "127.0.0.1:0")
        token = queue.run(self.binary, "token", "create", "bench", "--role", "user").strip()
        (self.folder / "post.lua").write_text(POST)
        wrk = ["wrk", "-t1", "-c32", "-d1s", f"-HAuthorization: Bearer {token}", f"-s{self.folder}/post.lua"]
        rates = []
        while (status := self.status(queue))["queued"] < jobs:
            rates.append(rate(subprocess.Popen([*wrk, f"{status['url']}/v1/jobs"], stdout=subprocess.PIPE, text=True)))
        return rates

    def restart_ms(self, queue: Queue) -> float:
        """After a crash, which leaves it more to do."""
        pid = self.status(queue)["pid"]
        os.kill(pid, signal.SIGKILL)
        time.sleep(0.3)
        return queue.timed_ms(self.binary, "daemon", "start")

    def scale(self) -> None:
        with self.ours(1) as few, self.ours(1) as queued, self.ours(1) as finished:
            few.name, queued.name, finished.name = "100 jobs", f"{QUEUED} queued", f"{FINISHED} finished"
            for queue, jobs in [(few, 100), (finished, FINISHED)]:
                queue.run(self.binary, "run", "--", "echo", "step 1/1 loss=0.5")
                database = Path(self.status(queue)["database"])
                queue.run(self.binary, "daemon", "stop")
                history.multiply(database, jobs)
            every = [few, queued, finished]
            blockers = [queue.run(self.binary, "submit", "--", "sleep", "1h").strip() for queue in every]
            os.sync()
            print(f"\nSingle submits over HTTP by 32 clients, until there are {QUEUED}")
            low, median, high = statistics.quantiles(self.submit_over_http(queued, QUEUED))
            self.judge(f"a second ({low:.0f} to {high:.0f})", median, least=3000)
            status = self.status(queued)
            self.judge(f"MiB of the daemon with {status['queued']} queued", mib(status["pid"], "Rss"), most=100)

            for command in [["ls"], ["submit", "--", "true"]]:
                print(f"\n{command[0]}, ms; the history has {database.stat().st_size / 1e9:.1f} GB")
                medians = self.interleave(every, methodcaller("timed_ms", self.binary, *command), 40)
                for queue in every[1:]:
                    self.judge(f"{queue.name}, against {few.name}", medians[queue.name] / medians[few.name], most=2)
            print("\nThe daemon's start after a KILL, ms")
            for name, median in self.interleave(every, self.restart_ms, 5).items():
                self.judge(name, median, most=1000)
            for queue, blocker in zip(every, blockers, strict=True):
                queue.run(self.binary, "node", "drain", self.status(queue)["nodes"][0])
                queue.run(self.binary, "cancel", blocker)

    def rest(self) -> None:
        print("\nAt rest, after 20 jobs")
        with self.ours(RUNNING) as plain, self.ours(1, gpus=1) as with_gpu:
            for queue in [plain, with_gpu] * 20:
                submit_to_start(queue, self.folder)
            pids = [self.status(queue)["pid"] for queue in (plain, with_gpu)]
            time.sleep(12)
            before = switches(pids[0])
            time.sleep(20)
            self.judge("wake-ups in 20 s, with no GPU", switches(pids[0]) - before, most=5)
            for queue, pid in zip((plain, with_gpu), pids, strict=True):
                self.judge(f"MiB of the daemon: {queue.name}", mib(pid, "Rss"), most=15)

            line = f"echo $PPID >> '{self.folder}/parents'; exec sleep 600"
            plain.call(["sh", "-c", line], [f"--array=1-{RUNNING}", "--name=many"])
            while self.status(plain)["queued"] or len(parents := read_words(self.folder / "parents")) < RUNNING:
                time.sleep(1)
            each = statistics.median(mib(int(pid), "Pss") for pid in parents)
            self.judge(f"MiB of a supervisor, PSS, with {RUNNING} running", each, most=2)
            plain.run(self.binary, "cancel", "@many")
            subprocess.run([self.binary, "wait", "@many"], env=plain.env, capture_output=True, check=False)

    def output(self) -> None:
        print("\nA job that prints 1 GB, from its first instruction to its last, ms")
        text, folder = self.folder / "text", self.folder
        with text.open("w") as file:
            subprocess.run("yes 'step 1200/5000 loss=0.4127 lr=3.0e-05' | head -c 1000000000", shell=True, stdout=file)
        line = f"date +%s%N > '{folder}/start'; dd if='{text}' bs=64k status=none; date +%s%N > '{folder}/end'"
        with self.ours(1) as queue:

            def printing_ms(by: Queue) -> float:
                os.sync()
                if by is queue:
                    job = queue.run(self.binary, "submit", "--", "sh", "-c", line).strip()
                    queue.run(self.binary, "wait", job)
                    queue.run(self.binary, "prune", job)
                else:
                    with tempfile.TemporaryFile(dir=folder) as log:
                        subprocess.run(line, shell=True, stdout=log, check=True)
                return (take_stamp(folder / "end") - take_stamp(folder / "start")) / 1e6

            medians = self.interleave([Queue("a redirect", [], {}), queue], printing_ms, 3)
        self.judge("against a redirect to a file", medians["trainyard"] / medians["a redirect"], most=2)


def read_words(path: Path) -> list[str]:
    return path.read_text().split() if path.exists() else []


def switches(pid: int) -> int:
    lines = [line for path in Path(f"/proc/{pid}/task").glob("*/status") for line in path.read_text().splitlines()]
    return sum(int(line.split()[1]) for line in lines if "ctxt_switches" in line)


def main() -> None:
    parts = ["starts", "rates", "scale", "rest", "output"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("fake_nvml", type=lambda path: Path(path).resolve())
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    parser.add_argument("--dir", help="where the state goes; its disk is the one measured, and it needs 6 GB")
    arguments = parser.parse_args()
    # In a repository, each start would also have a `git status`.
    os.chdir("/")
    with tempfile.TemporaryDirectory(dir=arguments.dir) as scratch:
        bench = Bench(arguments.binary, arguments.fake_nvml, Path(scratch).resolve())
        os.mkfifo(bench.folder / "gate")
        os.sync()
        print(f"{os.cpu_count()} cores, fdatasync {sync_ms(bench.folder):.2f} ms. Medians, with quartiles.")
        for part in arguments.only:
            getattr(bench, part)()
    sys.exit(f"\nmissed: {'; '.join(bench.misses)}" if bench.misses else 0)


if __name__ == "__main__":
    main()
