"""Trains a small character-level language model on this project's docs, with the standard library alone.

The model predicts a character from the few before it: their embeddings are summed into a tanh layer, under a softmax.
Run it again with the same --out, and it resumes from its last checkpoint.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import random
import signal
import sys
import threading
from collections import Counter
from dataclasses import asdict, dataclass
from operator import mul
from pathlib import Path

CONTEXT = 4
HIDDEN = 32
BATCH = 64
VOCABULARY = 40
REPORT_EVERY = 20
SAVE_EVERY = 100

Vector = list[float]


def minus(vector: Vector, scale: float, gradient: Vector) -> Vector:
    return [value - scale * slope for value, slope in zip(vector, gradient)]


@dataclass
class Model:
    alphabet: str
    step: int
    embeddings: list[list[Vector]]  # by place in the context, then by character
    weights: list[Vector]  # by predicted character; the last entry of each is its bias

    @classmethod
    def untrained(cls, text: str) -> Model:
        alphabet = "".join(character for character, _ in Counter(text).most_common(VOCABULARY))
        rng = random.Random(0)

        def table(width: int, spread: float) -> list[Vector]:
            return [[rng.gauss(0, spread) for _ in range(width)] for _ in alphabet]

        return cls(alphabet, 0, [table(HIDDEN, 0.2) for _ in range(CONTEXT)], table(HIDDEN + 1, 0.05))

    def encode(self, text: str) -> list[int]:
        return [self.alphabet.index(character) for character in text if character in self.alphabet]

    def predict(self, context: list[int]) -> tuple[Vector, Vector]:
        """Returns the hidden layer, and the probability of each next character."""
        rows = [table[character] for table, character in zip(self.embeddings, context)]
        hidden = [math.tanh(sum(column)) for column in zip(*rows)] + [1.0]
        odds = [math.exp(sum(map(mul, row, hidden))) for row in self.weights]
        total = sum(odds)
        return hidden, [odd / total for odd in odds]

    def loss(self, tokens: list[int], at: int) -> float:
        return -math.log(self.predict(tokens[at - CONTEXT : at])[1][tokens[at]])

    def learn(self, tokens: list[int], at: int, rate: float) -> float:
        """Takes one step of gradient descent on the cross-entropy of tokens[at], and returns that loss."""
        context = tokens[at - CONTEXT : at]
        hidden, errors = self.predict(context)
        loss = -math.log(errors[tokens[at]])
        errors[tokens[at]] -= 1
        slopes = [(1 - unit * unit) * sum(map(mul, column, errors)) for unit, column in zip(hidden, zip(*self.weights))]
        self.weights = [minus(row, rate * error, hidden) for row, error in zip(self.weights, errors)]
        for table, character in zip(self.embeddings, context):
            table[character] = minus(table[character], 2 * rate, slopes)
        return loss

    def sample(self, prompt: str, length: int) -> str:
        rng, tokens = random.Random(0), self.encode(prompt)
        for _ in range(length):
            sharpened = [probability**2 for probability in self.predict(tokens[-CONTEXT:])[1]]
            tokens += rng.choices(range(len(self.alphabet)), sharpened)
        return "".join(self.alphabet[token] for token in tokens)

    def save(self, path: Path) -> None:
        # Renamed into place, so that a kill cannot leave half a checkpoint.
        draft = path.with_suffix(".tmp")
        draft.write_text(json.dumps(asdict(self)))
        draft.replace(path)
        print(f"saved the checkpoint of step {self.step}")


def read_docs() -> str:
    root = Path(__file__).resolve().parent.parent
    pages = [root / "README.md", *sorted(root.glob("docs/*.md"))]
    words = " ".join(page.read_text(encoding="utf-8") for page in pages).lower().split()
    return " ".join(word for word in words if word[0].isalpha())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1800)
    parser.add_argument("--lr", type=float, default=0.06)
    parser.add_argument("--out", type=Path, default=Path(os.environ.get("TRAINYARD_OUTPUT_DIR", "checkpoints")))
    parser.add_argument("--text", type=Path, help="a file to learn from, in place of the docs")
    arguments = parser.parse_args()
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())

    text = arguments.text.read_text(encoding="utf-8") if arguments.text else read_docs()
    arguments.out.mkdir(parents=True, exist_ok=True)
    checkpoint = arguments.out / "model.json"
    if checkpoint.exists():
        model = Model(**json.loads(checkpoint.read_text()))
        print(f"resuming from step {model.step}")
    else:
        model = Model.untrained(text)
    tokens = model.encode(text)
    places = range(CONTEXT, len(tokens))
    held_out, training = places[::20], [at for index, at in enumerate(places) if index % 20]

    def report_validation() -> None:
        print(f"val_loss={sum(model.loss(tokens, at) for at in held_out) / len(held_out):.3f}")

    print(f"training on {len(training)} characters")
    report_validation()
    losses: list[float] = []
    while model.step < arguments.steps:
        # Seeded by the step, so that a resumed run ends with the same model as an unbroken one.
        batch = random.Random(model.step).choices(training, k=BATCH)
        rate = arguments.lr * (1 - model.step / arguments.steps)
        losses += [model.learn(tokens, at, rate) for at in batch]
        model.step += 1
        stopping = stop.is_set()
        if model.step % REPORT_EVERY == 0:
            print(f"step {model.step}/{arguments.steps} loss={sum(losses) / len(losses):.3f}")
            losses.clear()
        if model.step % SAVE_EVERY == 0 or model.step == arguments.steps or stopping:
            model.save(checkpoint)
        if stopping:
            return 128 + signal.SIGTERM

    report_validation()
    print(f"sample: {model.sample('the job ', 90)}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
