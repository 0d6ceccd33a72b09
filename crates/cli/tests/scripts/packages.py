"""Makes tiny packages, so that installers need no index. It is also a build backend that waits for a file."""

import hashlib
import io
import json
import os
import sys
import tarfile
import time
import zipfile
from pathlib import Path


def wheel(folder, name, version):
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": f"VERSION = {version!r}\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nGenerator: test\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    path = Path(folder, f"{name}-{version}-py3-none-any.whl")
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for inside, text in files.items():
            archive.writestr(zipfile.ZipInfo(inside), text)
    return path.name


def conda(folder, name, version):
    record = {"name": name, "version": version, "build": "0", "build_number": 0, "depends": [], "subdir": "noarch"}
    files = {
        "info/index.json": json.dumps(record),
        "info/files": f"bin/{name}\netc/conda/activate.d/{name}.sh\n",
        f"etc/conda/activate.d/{name}.sh": f"export {name.upper()}_HOME=$CONDA_PREFIX\n",
        f"bin/{name}": f"#!/bin/sh\necho {name} {version}\n",
    }
    path = Path(folder, "noarch", f"{name}-{version}-0.tar.bz2")
    path.parent.mkdir(parents=True)
    with tarfile.open(path, "w:bz2") as archive:
        for inside, text in files.items():
            entry = tarfile.TarInfo(inside)
            entry.size, entry.mode = len(text), 0o755
            archive.addfile(entry, io.BytesIO(text.encode()))
    sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
    index = {"packages": {path.name: {**record, "size": path.stat().st_size, "sha256": sha256}}}
    path.with_name("repodata.json").write_text(json.dumps(index))


def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    Path("build").mkdir(exist_ok=True)
    gate = Path(Path("gate").read_text().strip())
    with gate.with_suffix(".pid").open("a") as pids:
        print(os.getpid(), file=pids)
    while not gate.with_suffix(".go").exists():
        time.sleep(0.05)
    return wheel(wheel_directory, "slow", "1.0")


if __name__ == "__main__":
    {"wheel": wheel, "conda": conda}[sys.argv[1]](*sys.argv[2:])
