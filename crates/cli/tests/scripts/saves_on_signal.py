"""Stands for a trainer that needs its worker and its output in order to save. Arguments: a name and a signal."""

import multiprocessing
import signal
import sys
import time
from pathlib import Path

name, stop_signal = sys.argv[1:]
received = []
signal.signal(signal.Signals[f"SIG{stop_signal}"], lambda number, _: received.append(number))


def work(pipe):
    while True:
        pipe.recv()
        pipe.send(len(received))


ours, theirs = multiprocessing.Pipe()
multiprocessing.get_context("fork").Process(target=work, args=[theirs], daemon=True).start()
theirs.close()
Path(f"{name}.up").write_text("\n")
while not received:
    time.sleep(0.02)

# A save takes a while, in which a wrapper could repeat the signal or end the worker.
time.sleep(1)
ours.send(None)
print(f"saved after {len(received)} signal, of which the worker had {ours.recv()}", flush=True)
# The worker has inherited the handler, so it would not heed the TERM that it gets at the exit.
for worker in multiprocessing.active_children():
    worker.kill()
