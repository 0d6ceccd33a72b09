"""Submits a recipe, follows it, and downloads the model. It needs only Python's own library.

    export TRAINYARD_URL=http://127.0.0.1:7070 TRAINYARD_TOKEN=ty_...
    python examples/client.py lora-sdxl model=/models/sdxl.safetensors images=/srv/images/dog

For a server with a self-signed certificate, name that in SSL_CERT_FILE.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import os
import sys
import time
import uuid
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import Request, urlopen

TRIES = 60


def call(path: str, body: dict[str, Any] | None = None) -> HTTPResponse:
    """Rides out a restart of the server. With the key, a submit that is sent twice makes one job."""
    headers = {"Authorization": f"Bearer {os.environ['TRAINYARD_TOKEN']}", "Idempotency-Key": str(uuid.uuid4())}
    request = Request(
        os.environ["TRAINYARD_URL"].rstrip("/") + path, json.dumps(body).encode() if body else None, headers
    )
    for _ in range(TRIES):
        try:
            response: HTTPResponse = urlopen(request, timeout=60)
            return response
        except HTTPError as refusal:
            error = json.load(refusal)["error"]
            problem = "\n".join(f"{field}: {why}" for field, why in error["fields"].items()) or error["summary"]
            if refusal.code not in (429, 503):
                break
        except (OSError, HTTPException) as error:
            problem = f"cannot reach the server: {error}"
        time.sleep(1)
    sys.exit(problem)


def follow(job: dict[str, Any]) -> dict[str, Any]:
    while job["finished_at"] is None:
        job = json.load(call(f"/v1/jobs/{job['id']}?wait=2s"))
        known = [f"{name} {job['progress'][name]}" for name in ("step", "loss", "eta_s") if job["progress"][name]]
        reason = [job["waiting"]["summary"]] if job["waiting"] else []
        print(f"job {job['id']}", job["state"], *known, *reason, sep=", ", file=sys.stderr)
    return job


def download(job: dict[str, Any], output: dict[str, Any]) -> Path:
    source_path, digest = Path(output["path"]), hashlib.sha256()
    is_inside = source_path.is_relative_to(job["output_dir"])
    path = f"job-{job['id']}" / source_path.relative_to(job["output_dir"] if is_inside else "/")
    path.parent.mkdir(parents=True, exist_ok=True)
    query = urlencode({"path": output["path"]})
    with call(f"/v1/jobs/{job['id']}/artifacts/file?{query}") as source, path.open("wb") as file:
        while chunk := source.read(1 << 20):
            digest.update(chunk)
            file.write(chunk)
    if digest.hexdigest() != output["sha256"]:
        sys.exit(f"{path} is not as the job left it")
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recipe")
    parser.add_argument("params", nargs="*", metavar="NAME=VALUE")
    parser.add_argument("--preset")
    arguments = parser.parse_intermixed_args()
    if not (os.environ.get("TRAINYARD_URL", "").startswith("http") and os.environ.get("TRAINYARD_TOKEN")):
        parser.error("set TRAINYARD_URL, as http://HOST:PORT, and TRAINYARD_TOKEN")
    params = dict(word.partition("=")[::2] for word in arguments.params)
    job = follow(
        json.load(call("/v1/jobs", {"recipe": arguments.recipe, "preset": arguments.preset, "params": params}))
    )
    if job["state"] != "succeeded":
        sys.exit(job["failure"]["summary"] if job["failure"] else job["state"])
    for output in job["outputs"]:
        print(download(job, output))


if __name__ == "__main__":
    main()
