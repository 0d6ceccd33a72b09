"""Measures the pages with a long history and a huge job, and an idle `top`. Run it through scripts/bench."""

from __future__ import annotations

import argparse
import json
import os
import pty
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from queues import Queue, cpu_seconds, trainyard

HISTORY = 100_000
SPIKE = 654_321
MAX_OVERVIEW_MS = 50
MAX_OPENING_MS = 1000
MAX_TOP_PERCENT = 1
HUGE = f"""seq 1000000 | awk '{{ printf "step %d loss %g\\n%1980s\\n", $1, $1 == {SPIKE} ? 99 : 1 / $1, "." }}'"""
CHROMIUM = [
    *["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"],
    *["--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]
# The time since the navigation began, once the chart has its spike and the log its last step.
WHEN_DRAWN = """
const [done] = arguments;
const look = () => $("#metric-loss").chart?.plot?.data[1].includes(99) && $(".log").textContent.includes("step 1000000")
  ? requestAnimationFrame(() => done(performance.now())) : setTimeout(look, 5);
look();"""


def post(url: str, body: object, method: str = "POST") -> Any:
    with urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), method=method)) as answer:
        return json.load(answer)["value"]


@contextmanager
def first_match(pattern: str, command: list[str], env: dict[str, str]) -> Iterator[str]:
    """Runs a program meanwhile, and gives what it has printed."""
    with subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield next(found[1] for line in process.stdout or [] if (found := re.search(pattern, line)))
        finally:
            process.terminate()


def fill(queue: Queue, binary: str) -> None:
    """With submits of 20, which are too small to be summed up as sweeps."""
    for number in range(HISTORY // 20):
        queue.run(binary, "submit", "--hold", f"--name=run-{number}", "--array=1-20", "--", "echo", "{{index}}")
    queue.run(binary, "cancel", f"1-{HISTORY}")


def overview(link: str) -> bool:
    browser = urllib.request.build_opener(urllib.request.HTTPCookieProcessor())
    url = browser.open(link).url

    def median_ms(query: str, rows: int) -> float:
        times = []
        for _ in range(20):
            began = time.perf_counter()
            if browser.open(url + query).read().count(b'<tr id="ended-') != rows:
                sys.exit(f"/{query} does not have {rows} rows")
            times.append((time.perf_counter() - began) * 1000)
        return statistics.median(times)

    first, deep = median_ms("", 25), median_ms("?before=500", 25)
    print(f"the overview with {HISTORY} in the history: {first:.1f} ms, far back {deep:.1f} (limit {MAX_OVERVIEW_MS})")
    print(f"a search that reads all of them and finds nothing: {median_ms('?q=absent', 0):.0f} ms")
    return max(first, deep) <= MAX_OVERVIEW_MS


def opening(link: str, job: str) -> bool:
    with first_match(r"successfully on port (\d+)", ["chromedriver", "--port=0"], dict(os.environ)) as port:
        options = {"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": CHROMIUM}}}}
        session = f"http://127.0.0.1:{port}/session"
        session += "/" + post(session, options)["sessionId"]
        try:
            post(f"{session}/url", {"url": link})
            times = []
            for _ in range(10):
                post(f"{session}/url", {"url": f"{link.split('/login')[0]}/jobs/{job}"})
                times.append(post(f"{session}/execute/async", {"script": WHEN_DRAWN, "args": []}))
        finally:
            post(session, {}, "DELETE")
    figures = f"median {statistics.median(times):.0f} ms, worst {max(times):.0f} (limit {MAX_OPENING_MS})"
    print(f"Chromium has drawn a million points with their spike, and the end of the log: {figures}")
    return bool(max(times) <= MAX_OPENING_MS)


def idle_top(queue: Queue, binary: str) -> bool:
    ours, theirs = pty.openpty()
    subprocess.run(["stty", "rows", "50", "columns", "160"], stdin=theirs, check=True)

    def drain() -> None:
        with suppress(OSError):
            while os.read(ours, 65536):
                pass

    threading.Thread(target=drain, daemon=True).start()
    daemon = json.loads(queue.run(binary, "daemon", "status", "--json"))["pid"]
    with subprocess.Popen([binary, "top"], env=queue.env, stdin=theirs, stdout=theirs, start_new_session=True) as top:
        time.sleep(2)
        before = {pid: cpu_seconds(pid) for pid in (top.pid, daemon)}
        time.sleep(30)
        own, served = ((cpu_seconds(pid) - used) / 30 * 100 for pid, used in before.items())
        os.write(ours, b"q")
    print(f"an idle top: {own:.2f}% of a core (limit {MAX_TOP_PERCENT}), and {served:.2f}% in the daemon")
    return own <= MAX_TOP_PERCENT and top.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--dir", help="where the state folder goes; it needs 3 GB")
    arguments = parser.parse_args()
    binary = arguments.binary
    os.chdir("/")
    with tempfile.TemporaryDirectory(dir=arguments.dir) as scratch, trainyard("", binary, Path(scratch), {}) as queue:
        fill(queue, binary)
        job = queue.run(binary, "submit", "--shell", HUGE).strip()
        queue.run(binary, "wait", job)
        print(f"the huge job's log has {max(log.stat().st_size for log in Path(scratch).rglob('log')) / 1e9:.2f} GB")
        queue.run(binary, "submit", "--shell", "echo step 1/9 loss=0.5; sleep 600")
        queue.run(binary, "submit", "--array=1-10", "--", "true")
        web = [binary, "web", "--no-open", "--port=0"]
        try:
            with first_match("(.+)", web, queue.env) as one, first_match("(.+)", web, queue.env) as other:
                passed = [overview(one), opening(other, job)]
            passed.append(idle_top(queue, binary))
        finally:
            queue.run(binary, "cancel", f"{job}-{2 * HISTORY}")
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
