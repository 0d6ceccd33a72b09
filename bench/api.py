"""Measures reads of a job, and starts of jobs while many clients read and follow. Run it through scripts/bench."""

from __future__ import annotations

import argparse
import json
import os
import re
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from latency import submit_to_start
from queues import Queue, mib, trainyard

MIN_READS = 5000
STREAMS = 200
MAX_START_MS = 50
RUNS = 60
# wrk has no rate of its own. A pause on each of its connections keeps it a little above the least.
PACE = "function delay() return 4 end"


def reads(url: str, token: str, *flags: str) -> subprocess.Popen[str]:
    command = ["wrk", "-t1", "-c32", f"-HAuthorization: Bearer {token}", *flags, f"{url}/v1/jobs/1"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def rate(wrk: subprocess.Popen[str]) -> float:
    report = wrk.communicate()[0]
    found = re.search(r"Requests/sec:\s*([\d.]+)", report)
    if not found or "Non-2xx" in report or "Socket errors" in report:
        sys.exit(report)
    return float(found[1])


def follow(url: str, token: str) -> socket.socket:
    """The kernel keeps what it is sent, so reading it takes no time from the daemon."""
    stream = socket.create_connection(("127.0.0.1", urlsplit(url).port or 0), timeout=10)
    stream.sendall(f"GET /v1/events HTTP/1.0\r\nAuthorization: Bearer {token}\r\n\r\n".encode())
    stream.recv(4096)
    return stream


def has_all(stream: socket.socket) -> bool:
    text = b""
    while text.count(b'"kind":"succeeded"') < RUNS and (chunk := stream.recv(1 << 20)):
        text += chunk
    return text.count(b'"kind":"succeeded"') == RUNS


def starts(queue: Queue, folder: Path, label: str) -> float:
    times = [submit_to_start(queue, folder) for _ in range(RUNS)]
    high = statistics.quantiles(times, n=20)[-1]
    print(f"submit to first instruction, {label}: median {statistics.median(times):.1f} ms, 95% {high:.1f} ms")
    return high


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--dir", help="where the state folder goes")
    arguments = parser.parse_args()
    binary = arguments.binary
    os.chdir("/")
    with (
        tempfile.TemporaryDirectory(dir=arguments.dir) as scratch,
        trainyard("api", binary, Path(scratch), {}) as queue,
    ):
        queue.run(binary, "daemon", "start", "--listen", "127.0.0.1:0")
        status = json.loads(queue.run(binary, "daemon", "status", "--json"))
        url, token = status["url"], queue.run(binary, "token", "create", "bench", "--role", "viewer").strip()
        queue.run(binary, "run", "--", "echo", "step 1/1 loss=0.5")
        starts(queue, Path(scratch), "idle")
        queue.run(binary, "wait", "--all")

        streams = [follow(url, token) for _ in range(STREAMS)]
        most = rate(reads(url, token, "-d10s"))
        print(f"reads of a finished job, as fast as they go: {most:.0f} a second (least {MIN_READS})")
        Path(scratch, "pace.lua").write_text(PACE)
        load = reads(url, token, "-d10m", f"-s{scratch}/pace.lua")
        high = starts(queue, Path(scratch), f"with reads and {STREAMS} streams (limit {MAX_START_MS} for 95%)")
        load.send_signal(signal.SIGINT)
        paced, whole = rate(load), sum(map(has_all, streams))
        print(
            f"meanwhile {paced:.0f} reads a second; {whole} streams had every end; {mib(status['pid'], 'Rss'):.1f} MiB"
        )
    sys.exit(min(most, paced) < MIN_READS or high > MAX_START_MS or whole < STREAMS)


if __name__ == "__main__":
    main()
