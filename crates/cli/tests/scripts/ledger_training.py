"""Makes three steps, and uses the ledger as the patches do, with no framework. The file `fail-at` ends it early."""

import os
import sys
import time
from pathlib import Path

from trainyard_trainers.ledger import Training

fold = os.environ.get(os.environ.get("FOLD_VARIABLE", "FOLD"), "")
training = Training(None)
checkpoint = training.begin(os.environ.get("NAMED"))
weights, done = Path(checkpoint).read_text().split(":") if checkpoint else (fold, "0")
print(f"fold [{fold}] has the weights of [{weights}] at step {done}")
for step in range(int(done) + 1, 4):
    path = Path(f"fold{fold}/checkpoint-{step}")
    path.parent.mkdir(exist_ok=True)
    with training.saving(path):
        path.write_text(f"{weights}:{step}")
    # A file's time has to tell it from the next.
    while time.time_ns() < path.stat().st_mtime_ns + 20_000_000:
        time.sleep(0.005)
    if Path("fail-at").exists() and Path("fail-at").read_text() == f"{fold}:{step}":
        Path("fail-at").unlink()
        sys.exit(1)
training.finish()
