"""Compares the best cost that trainyard's TPE finds with that of Optuna's, on test functions. Run it through
scripts/bench."""

from __future__ import annotations

import argparse
import heapq
import json
import math
import random
import statistics
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import optuna

SEEDS = range(30)
RESAMPLES = 4000
# With early stopping, a trial is judged at this share of its run, by a cost that is off by about this much.
CHECK_AT = 0.1
CHECK_NOISE = 0.1

Values = dict[str, str]


@dataclass(frozen=True)
class Problem:
    name: str
    space: dict[str, str]
    cost: Callable[[Values], float]
    trials: int = 100
    at_once: int = 1
    stops_early: bool = False


def branin(x: list[float]) -> float:
    valley = x[1] - 5.1 * x[0] ** 2 / (4 * math.pi**2) + 5 * x[0] / math.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * math.pi)) * math.cos(x[0]) + 10


def hartmann(x: list[float]) -> float:
    wells = [
        (1.0, [10, 3, 17, 3.5, 1.7, 8], [0.1312, 0.1696, 0.5569, 0.0124, 0.8283, 0.5886]),
        (1.2, [0.05, 10, 17, 0.1, 8, 14], [0.2329, 0.4135, 0.8307, 0.3736, 0.1004, 0.9991]),
        (3.0, [3, 3.5, 1.7, 10, 17, 8], [0.2348, 0.1451, 0.3522, 0.2883, 0.3047, 0.6650]),
        (3.2, [17, 8, 0.05, 10, 0.1, 14], [0.4047, 0.8828, 0.8732, 0.5743, 0.1091, 0.0381]),
    ]
    return -sum(
        depth * math.exp(-sum(slopes[i] * (x[i] - centre[i]) ** 2 for i in range(6))) for depth, slopes, centre in wells
    )


def rosenbrock(x: list[float]) -> float:
    return sum(100 * (x[i + 1] - x[i] ** 2) ** 2 + (1 - x[i]) ** 2 for i in range(len(x) - 1))


def ackley(x: list[float]) -> float:
    radius = math.sqrt(statistics.fmean(it**2 for it in x))
    ripple = statistics.fmean(math.cos(2 * math.pi * it) for it in x)
    return 20 + math.e - 20 * math.exp(-0.2 * radius) - math.exp(ripple)


def styblinski_tang(x: list[float]) -> float:
    return sum(it**4 - 16 * it**2 + 5 * it for it in x) / 2


def training(values: Values) -> float:
    """A made-up loss, whose best learning rate depends on the optimizer and the batch size."""
    best_rate, floor = {"adam": (-3.2, 0.0), "lion": (-4.0, 0.08), "sgd": (-1.5, 0.15)}[values["optimizer"]]
    batch = math.log2(int(values["batch"]) / 64)
    rate = math.log10(float(values["rate"])) - best_rate - 0.15 * batch
    shape = 0.02 * (int(values["layers"]) - 6) ** 2 + 0.05 * math.log2(int(values["width"]) / 300) ** 2
    return floor + 0.3 * rate**2 + 0.03 * batch**2 + shape + (float(values["dropout"]) - 0.15) ** 2


def standard(name: str, function: Callable[[list[float]], float], ranges: list[tuple[float, float]]) -> Problem:
    space = {f"x{i}": f"uniform({low},{high})" for i, (low, high) in enumerate(ranges)}
    return Problem(name, space, lambda values: function([float(values[name]) for name in space]))


STANDARD = [
    standard("Branin, 2", branin, [(-5, 10), (0, 15)]),
    standard("Hartmann, 6", hartmann, [(0, 1)] * 6),
    standard("Rosenbrock, 4", rosenbrock, [(-5, 10)] * 4),
    standard("Ackley, 8", ackley, [(-32.768, 32.768)] * 8),
    standard("Styblinski-Tang, 5", styblinski_tang, [(-5, 5)] * 5),
]
MIXED_SPACE = {
    "batch": "choice(16,32,64,128)",
    "dropout": "uniform(0,0.5)",
    "layers": "int(1,8)",
    "optimizer": "choice(adam,lion,sgd)",
    "rate": "log(1e-5,1e-1)",
    "width": "logint(16,1024)",
}
MIXED = Problem("Mixed, 6", MIXED_SPACE, training)
PROBLEMS = [
    *STANDARD,
    MIXED,
    *(replace(problem, at_once=8) for problem in [*STANDARD, MIXED]),
    replace(MIXED, name="Mixed, 6, stopped early", trials=64, at_once=8, stops_early=True),
]


class Search(Protocol):
    def ask(self, number: int) -> Values: ...
    def tell(self, number: int, cost: float, reached: float) -> None: ...


class TrainyardSearch:
    def __init__(self, draws: subprocess.Popen[str], problem: Problem, sampler: str, seed: int) -> None:
        self.draws = draws
        self.settings = {"space": problem.space, "sampler": sampler, "seed": seed}
        self.ended: list[tuple[int, float, float]] = []

    def ask(self, number: int) -> Values:
        assert self.draws.stdin and self.draws.stdout
        print(json.dumps({**self.settings, "number": number, "ended": self.ended}), file=self.draws.stdin, flush=True)
        self.ended.clear()
        values: Values = json.loads(self.draws.stdout.readline())
        return values

    def tell(self, number: int, cost: float, reached: float) -> None:
        self.ended.append((number, cost, reached))


class OptunaSearch:
    def __init__(self, problem: Problem, seed: int) -> None:
        self.space = problem.space
        self.study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
        self.trials: dict[int, optuna.Trial] = {}

    def ask(self, number: int) -> Values:
        self.trials[number] = self.study.ask()
        return {name: str(self.suggest(self.trials[number], name)) for name in self.space}

    def suggest(self, trial: optuna.Trial, name: str) -> object:
        kind, _, rest = self.space[name].partition("(")
        arguments = rest.removesuffix(")").split(",")
        if kind == "choice":
            return trial.suggest_categorical(name, arguments)
        if kind in ("int", "logint"):
            return trial.suggest_int(name, int(arguments[0]), int(arguments[1]), log=kind == "logint")
        return trial.suggest_float(name, float(arguments[0]), float(arguments[1]), log=kind == "log")

    def tell(self, number: int, cost: float, reached: float) -> None:
        if reached < 1:
            self.trials[number].report(cost, step=round(reached * 100))
            self.study.tell(number, state=optuna.trial.TrialState.PRUNED)
        else:
            self.study.tell(number, cost)


def best_cost(problem: Problem, search: Search, seed: int) -> float:
    """Runs one search. With early stopping, a trial goes on only if it is in the best third of those checked so far."""
    noise = random.Random(seed)
    running: list[tuple[float, int, float, float]] = []
    checked: list[float] = []
    now = 0.0
    best = math.inf
    for number in range(problem.trials):
        if len(running) == problem.at_once:
            now, ended, reported, reached = heapq.heappop(running)
            search.tell(ended, reported, reached)
        cost = problem.cost(search.ask(number))
        early_cost = cost + 1 + noise.gauss(0, CHECK_NOISE)
        checked.append(early_cost)
        if problem.stops_early and early_cost > sorted(checked)[len(checked) // 3]:
            heapq.heappush(running, (now + CHECK_AT, number, early_cost, CHECK_AT))
        else:
            heapq.heappush(running, (now + 1, number, cost, 1))
            best = min(best, cost)
    return best


def resampled_medians(costs: list[float], seed: int) -> list[float]:
    chance = random.Random(seed)
    return [statistics.median(chance.choices(costs, k=len(costs))) for _ in range(RESAMPLES)]


def summary(costs: list[float]) -> str:
    error = float(f"{statistics.stdev(resampled_medians(costs, 0)):.2g}")
    return f"{statistics.median(costs):.4g} ± {error:g}"


def verdict(ours: list[float], theirs: list[float]) -> str:
    """A median is better or worse if it is so in 99% of the resamples."""
    pairs = zip(resampled_medians(ours, 1), resampled_medians(theirs, 2), strict=True)
    share_worse = statistics.fmean(our > their for our, their in pairs)
    return "WORSE" if share_worse > 0.99 else "better" if share_worse < 0.01 else "within noise"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("draws", help="the example of trainyard-search with that name")
    arguments = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    row = "{:24} {:>6} {:>7}  {:20} {:20} {:20} {}".format
    print(f"The median best cost over {len(SEEDS)} seeds ± its standard error, beside Optuna {optuna.__version__}:")
    print(row("Function, dimensions", "Trials", "At once", "tpe", "Optuna", "random", "tpe against Optuna"))
    verdicts = []
    with subprocess.Popen([arguments.draws], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as draws:
        for problem in PROBLEMS:
            ours = [best_cost(problem, TrainyardSearch(draws, problem, "tpe", seed), seed) for seed in SEEDS]
            theirs = [best_cost(problem, OptunaSearch(problem, seed), seed) for seed in SEEDS]
            even = [best_cost(problem, TrainyardSearch(draws, problem, "random", seed), seed) for seed in SEEDS]
            verdicts.append(verdict(ours, theirs))
            figures = map(summary, [ours, theirs, even])
            print(row(problem.name, problem.trials, problem.at_once, *figures, verdicts[-1]), flush=True)
    sys.exit("WORSE" in verdicts)


if __name__ == "__main__":
    main()
