"""Measures a start on a remote agent, and what idle agents cost a server. Run it through scripts/bench."""

from __future__ import annotations

import argparse
import asyncio
import json
import os
import ssl
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

from latency import submit_to_start
from queues import Queue, cpu_seconds, mib

MAX_START_MS = 25
MAX_CPU_PERCENT = 2
AGENTS = 200
HEARTBEAT_S = 10
WINDOW_S = 60


@contextmanager
def running(arguments: list[str], env: dict[str, str], ready: str) -> Iterator[int]:
    with tempfile.NamedTemporaryFile("a") as log, subprocess.Popen(arguments, env=env, stderr=log) as process:
        try:
            while ready not in (said := Path(log.name).read_text()):
                if process.poll() is not None:
                    sys.exit(said)
                time.sleep(0.02)
            yield process.pid
        finally:
            process.terminate()


@contextmanager
def server(binary: str, folder: Path, host: str) -> Iterator[tuple[Queue, str, int]]:
    """Gives an admin's shell, the server's URL on loopback, and its pid. It speaks TLS unless `host` is loopback."""
    admin = Queue("admin", [], {**os.environ, "TRAINYARD_HOME": str(folder / "head")})
    with running([binary, "server", "--listen", f"{host}:0"], admin.env, "listens on") as pid:
        url = urlsplit(json.loads(admin.run(binary, "daemon", "status", "--json"))["url"])
        yield admin, f"{url.scheme}://127.0.0.1:{url.port}", pid


def token(admin: Queue, binary: str, name: str, *flags: str) -> str:
    return admin.run(binary, "token", "create", name, *flags).strip()


def remote_start(binary: str, folder: Path, host: str, runs: int) -> bool:
    with server(binary, folder, host) as (admin, url, _):
        env = {**os.environ, "TRAINYARD_HOME": str(folder / "node"), "TRAINYARD_URL": url}
        user = token(admin, binary, "user", "--role", "user", "--user", admin.run("id", "-un").strip())
        client = Queue("client", [binary, "submit", "--gpus", "0"], {**env, "TRAINYARD_TOKEN": user})
        node = {**env, "TRAINYARD_TOKEN": token(admin, binary, "node", "--role", "node")}
        with running([binary, "agent"], node, "is node"):
            samples = [submit_to_start(client, folder) for _ in range(runs + 1)][1:]
            client.run(binary, "wait", "--all")
    low, median, high = statistics.quantiles(samples)
    print(f"  {urlsplit(url).scheme:6} {median:5.2f} ({low:.2f} to {high:.2f})")
    return median < MAX_START_MS


async def idle_agent(port: int, tls: ssl.SSLContext, number: int, secret: str, answers: list[float]) -> None:
    """Sends the report of an idle node with eight cards, and sends it again at each answer."""
    card = {"name": "NVIDIA H100", "memory_total": 80 << 30, "memory_used": 0, "utilization": 0}
    card |= {"links": ["direct"] * 8}
    node = {
        **dict.fromkeys(["name", "host", "version", "work_id", "boot_id", "outputs"], f"node{number}"),
        "settings": {"labels": ["h100"], "max_parallel": 8, "foreign_vram": "1G", "foreign_cooldown": "0s"},
        "cores": 64,
        "memory": "1T",
        "gpus": {"known": [{**card, "index": index, "uuid": f"GPU-{number:032}-{index}"} for index in range(8)]},
    }
    # Spread out, so that no two heartbeats share a wake-up.
    await asyncio.sleep(HEARTBEAT_S * number / AGENTS)
    reader, writer = await asyncio.open_connection("127.0.0.1", port, ssl=tls)
    head = f"POST /v1/agent/sync HTTP/1.1\r\nAuthorization: Bearer {secret}\r\nTrainyard-Protocol: 2\r\n"
    for sequence in count():
        report = {"node": node, "attempts": [], "node_tasks": []}
        body = json.dumps({"stamp": {"run": 1, "sequence": sequence}, "report": report})
        writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        answer = (await reader.readuntil(b"\r\n\r\n")).decode()
        orders = await reader.readexactly(int(answer.split("content-length: ")[1].split()[0]))
        if not answer.startswith("HTTP/1.1 200"):
            sys.exit(orders.decode())
        answers.append(time.monotonic())


async def idle_agents(binary: str, folder: Path) -> bool:
    with server(binary, folder, "0.0.0.0") as (admin, url, pid):
        tls = ssl.create_default_context(cafile=folder / "head/tls.pem")
        tls.check_hostname = False
        secrets = [token(admin, binary, f"node{number}", "--role", "node") for number in range(AGENTS)]
        # A job that waits, so that the scheduler has something to look at.
        admin.run(binary, "submit", "--clean-env", "--gpus", "9", "--", "true")
        answers: list[float] = []
        port = urlsplit(url).port or 0
        agents = [asyncio.create_task(idle_agent(port, tls, at, secret, answers)) for at, secret in enumerate(secrets)]
        await asyncio.sleep(HEARTBEAT_S + 2)

        began, before = time.monotonic(), cpu_seconds(pid)
        await asyncio.sleep(WINDOW_S)
        percent = 100 * (cpu_seconds(pid) - before) / (time.monotonic() - began)
        ready = [node["state"] for node in json.loads(admin.run(binary, "nodes", "--json"))].count("ready")
        beats = sum(at > began for at in answers)
        print(f"  {ready} ready, {beats} heartbeats: {percent:.2f}% of a core, {mib(pid, 'Rss'):.1f} MiB")
        for agent in agents:
            agent.cancel()
    return ready == AGENTS and percent < MAX_CPU_PERCENT


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--runs", type=int, default=60)
    parser.add_argument("--dir", help="where the state goes; its disk is the one measured")
    arguments = parser.parse_args()
    # In a repository, each start would also have a `git status`.
    os.chdir("/")

    with tempfile.TemporaryDirectory(dir=arguments.dir) as scratch:
        folder = Path(scratch).resolve()
        print(f"Submit to first instruction on an agent: median ms (quartiles); limit {MAX_START_MS}")
        hosts = ["127.0.0.1", "0.0.0.0"]
        passed = [remote_start(arguments.binary, folder / host, host, arguments.runs) for host in hosts]
        print(f"{AGENTS} idle agents over TLS, for {WINDOW_S} s: the server's CPU (limit {MAX_CPU_PERCENT}%)")
        passed.append(asyncio.run(idle_agents(arguments.binary, folder)))
    print("within the limits" if all(passed) else "OVER A LIMIT")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
