"""Replays tables of learning curves through the early-stopping policy, and through Optuna's pruners on the same draws.
Run it through scripts/bench.

A table is a file NAME.jsonl with a line for each run: `metric`, its planned length `total`, and `points` as
[step, value, GPU time so far]. A value is null if it was not finite. A metric is better when lower if its name has
"loss", "err" or "perplexity" in it."""

from __future__ import annotations

import argparse
import hashlib
import heapq
import inspect
import json
import math
import random
import re
import subprocess
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import NamedTuple, TypedDict

import optuna

OURS = "trainyard"
HALVING = "Optuna, halving from 10% by 3"
PRUNERS: dict[str, Callable[[], optuna.pruners.BasePruner]] = {
    HALVING: lambda: optuna.pruners.SuccessiveHalvingPruner(min_resource=10, reduction_factor=3),
    "Optuna, median from 10%": lambda: optuna.pruners.MedianPruner(n_warmup_steps=10),
}
# The most GPU time that we may spend, as a share of what halving spends.
LIMIT = 0.9
# The replay counts GPU time in whole ticks, of which a table's longest run has this many.
TICKS = 10**9


class Run(TypedDict):
    length: int
    # A step, a loss unless it was not finite, and the ticks up to there.
    points: list[tuple[int, float | None, int]]


class Sweeps(TypedDict):
    gpus: int
    table: list[Run]
    draws: list[list[int]]


class Outcome(TypedDict):
    spent: int
    # The places in the draw of the runs that got to their end.
    finished: list[int]


class Score(NamedTuple):
    time: float
    top_three: float
    best_lost: float
    regret: float


def read_table(path: Path) -> list[Run]:
    rows = [row for row in map(json.loads, path.read_text().splitlines()) if row["points"]]
    sign = 1 if re.search("loss|err|perplexity", rows[0]["metric"].lower()) else -1
    tick = max(row["points"][-1][2] for row in rows) / TICKS

    def point(step: int, value: float | None, time: float) -> tuple[int, float | None, int]:
        return step, None if value is None else sign * value, round(time / tick)

    return [Run(length=row["total"], points=[point(*one) for one in row["points"]]) for row in rows]


def replay_pruner(runs: list[Run], gpus: int, pruner: optuna.pruners.BasePruner) -> Outcome:
    """Each run reports at its percent of its own length, so that a pruner too compares runs at the same share."""
    study = optuna.create_study(pruner=pruner, sampler=optuna.samplers.RandomSampler(0))
    outcome = Outcome(spent=0, finished=[])
    trials: list[optuna.Trial] = []
    reports: list[tuple[int, int, int]] = []
    now = 0
    while True:
        while len(reports) < gpus and len(trials) < len(runs):
            heapq.heappush(reports, (now + runs[len(trials)]["points"][0][2], len(trials), 0))
            trials.append(study.ask())
        if not reports:
            return outcome
        now, index, at = heapq.heappop(reports)
        points = runs[index]["points"]
        step, loss, spent = points[at]
        value = math.nan if loss is None else loss
        trials[index].report(value, 100 * step // runs[index]["length"])
        if at + 1 == len(points):
            study.tell(trials[index], value)
            outcome["finished"].append(index)
        elif trials[index].should_prune():
            study.tell(trials[index], state=optuna.trial.TrialState.PRUNED)
        else:
            heapq.heappush(reports, (now + points[at + 1][2] - spent, index, at + 1))
            continue
        outcome["spent"] += spent


def replay_optuna(sweeps: Sweeps, rule: str, cache: Path) -> list[Outcome]:
    """Optuna takes minutes, so its outcomes are kept for as long as it, its replay and the draws stay the same."""
    code = [inspect.getsource(PRUNERS[rule]), inspect.getsource(replay_pruner)]
    inputs = json.dumps([sweeps, code, optuna.__version__])
    kept = cache / f"{hashlib.sha256(inputs.encode()).hexdigest()}.json"
    if not kept.exists():
        draws = ([sweeps["table"][row] for row in draw] for draw in sweeps["draws"])
        cache.mkdir(parents=True, exist_ok=True)
        kept.write_text(json.dumps([replay_pruner(runs, sweeps["gpus"], PRUNERS[rule]()) for runs in draws]))
    return list(json.loads(kept.read_text()))


def replay_ours(sweeps: Sweeps, program: str, hide_lengths: bool) -> list[Outcome]:
    table = [{**run, "length": None if hide_lengths else run["length"]} for run in sweeps["table"]]
    request = json.dumps({**sweeps, "table": table})
    done = subprocess.run([program], input=request, stdout=subprocess.PIPE, text=True, check=True)
    return list(json.loads(done.stdout))


def score_draw(runs: list[Run], outcome: Outcome) -> Score:
    """A run is as good as its best value. One that ends with no finite value cannot win."""
    losses = [
        math.inf if run["points"][-1][1] is None else min(loss for _, loss, _ in run["points"] if loss is not None)
        for run in runs
    ]
    best = min(losses)
    found = min((losses[index] for index in outcome["finished"]), default=math.inf)
    missed = sum(loss < found for loss in losses)
    return Score(
        time=outcome["spent"] / sum(run["points"][-1][2] for run in runs),
        top_three=missed < 3,
        best_lost=missed > 0,
        regret=(found - best) / (abs(best) or 1) if missed else 0,
    )


def average(scores: list[Score]) -> Score:
    return Score(*map(fmean, zip(*scores, strict=True)))


def score(sweeps: Sweeps, outcomes: list[Outcome]) -> Score:
    draws = ([sweeps["table"][row] for row in draw] for draw in sweeps["draws"])
    return average([score_draw(runs, outcome) for runs, outcome in zip(draws, outcomes, strict=True)])


def show(table: str, rule: str, figures: Score) -> None:
    shares = f"{figures.time:9.1%} {figures.top_three:10.1%} {figures.best_lost:10.1%} {figures.regret:8.2%}"
    print(f"{table:16} {rule:30} {shares}", flush=True)


def check(ours: Score, halving: Score) -> None:
    print(f"trainyard spends {ours.time / halving.time:.0%} of halving's GPU time (limit {LIMIT:.0%}).")
    if ours.time > LIMIT * halving.time:
        sys.exit("Missed: that is over the limit.")
    if ours.top_three < halving.top_three and not math.isclose(ours.top_three, halving.top_three):
        sys.exit("Missed: one of the three best finishes less often than under halving.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program", help="the example replay_stopping")
    parser.add_argument("cache", type=Path, help="where Optuna's outcomes are kept")
    parser.add_argument("folder", type=Path, help="where the tables are")
    parser.add_argument("--runs", type=int, default=64)
    parser.add_argument("--gpus", type=int, default=8)
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--hide-lengths", action="store_true", help="from trainyard only; no limit then applies")
    arguments = parser.parse_args()
    paths = sorted(arguments.folder.glob("*.jsonl"))
    if not paths:
        sys.exit(f"{arguments.folder} has no table named *.jsonl")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    # Optuna keeps the first of two reports within one percent, and warns of each.
    warnings.filterwarnings("ignore", "The reported value is ignored")

    print(f"{arguments.draws} draws of {arguments.runs} runs on {arguments.gpus} GPUs, Optuna {optuna.__version__}:")
    print(f"{'':47} {'GPU time':>9} {'top three':>10} {'best lost':>10} {'regret':>8}")
    scores: dict[str, list[Score]] = {rule: [] for rule in [OURS, *PRUNERS]}
    for path in paths:
        table = read_table(path)
        if len(table) < arguments.runs:
            sys.exit(f"{path} has only {len(table)} runs: pass a lower --runs")
        draws = [random.Random(seed).sample(range(len(table)), arguments.runs) for seed in range(arguments.draws)]
        sweeps = Sweeps(gpus=arguments.gpus, table=table, draws=draws)
        for rule, figures in scores.items():
            if rule == OURS:
                outcomes = replay_ours(sweeps, arguments.program, arguments.hide_lengths)
            else:
                outcomes = replay_optuna(sweeps, rule, arguments.cache)
            figures.append(score(sweeps, outcomes))
            show(path.stem, rule, figures[-1])

    means = {rule: average(figures) for rule, figures in scores.items()}
    for rule, mean in means.items():
        show("average", rule, mean)
    if not arguments.hide_lengths:
        check(means[OURS], means[HALVING])


if __name__ == "__main__":
    main()
