"""A job of the sweep: a small network learns to tell three noisy spirals apart. It knows nothing of expmonitor."""

import pickle
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

STEPS, BATCH = 3000, 32
LOG_STEPS, CHECKPOINT_STEPS = 25, 1200


def spirals(count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return random points on three spirals, and their one-hot labels."""
    kind, radius = random.integers(3, size=count), random.uniform(0.1, 1, count)
    angle = 2 * np.pi * kind / 3 + 6 * radius + random.normal(0, 0.4, count)
    return 2 * np.c_[radius * np.cos(angle), radius * np.sin(angle), np.full(count, 0.5)], np.eye(3)[kind]


def forward(weights: list[np.ndarray], points: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the hidden layer's output, the probability of each label, and the cross-entropy."""
    hidden = np.maximum(points @ weights[0], 0)
    odds = np.exp(hidden @ weights[1])
    chances = odds / odds.sum(axis=1, keepdims=True)
    return hidden, chances, -np.log((chances * truth).sum(axis=1)).mean()


def train(folder: Path, lr: float, width: int, seed: int, pause: float = 0.0) -> Iterator[str]:
    """Train the network. Yield a line of progress for each logged row, and wait `pause` seconds after it."""
    folder.mkdir(parents=True)
    parameters = f"lr: {lr}\nwidth: {width}\nseed: {seed}\nmax_steps: {STEPS}\n"
    (folder / "hparams.yaml").write_text(parameters, encoding="utf-8")
    random, held_out = np.random.default_rng(seed), spirals(600, np.random.default_rng(0))
    weights = [random.normal(0, 0.6, (3, width)), random.normal(0, 0.3 / width**0.5, (width, 3))]
    batches = [each.reshape(STEPS, BATCH, 3) for each in spirals(STEPS * BATCH, random)]
    with (folder / "metrics.csv").open("w", buffering=1, encoding="utf-8") as log:
        log.write("step,train_loss,val_loss,val_accuracy\n")
        losses = []
        for step, (points, truth) in enumerate(zip(*batches, strict=True), 1):
            hidden, chances, loss = forward(weights, points, truth)
            error, rate = (chances - truth) / BATCH, lr * min(1, 2.2 - 2 * step / STEPS)
            weights[0] -= rate * points.T @ (error @ weights[1].T * (hidden > 0))
            weights[1] -= rate * hidden.T @ error
            losses.append(loss)
            if step % CHECKPOINT_STEPS == 0:
                with open(folder / "checkpoint.pkl", "wb") as checkpoint:
                    pickle.dump(weights, checkpoint)
            if step % LOG_STEPS == 0:
                _, chances, loss = forward(weights, *held_out)
                accuracy = np.mean(chances.argmax(axis=1) == held_out[1].argmax(axis=1))
                row = f"{step},{np.mean(losses[-LOG_STEPS:]):.4f},{loss:.4f},{accuracy:.4f}\n"
                log.write(row)
                yield f"step {step}: train_loss {np.mean(losses[-LOG_STEPS:]):.4f}, val_loss {loss:.4f}"
                time.sleep(pause)


if __name__ == "__main__":
    name, lr, width, seed, pause = sys.argv[1:]
    print(f"Writing to {name}", flush=True)
    for line in train(Path(name), float(lr), int(width), int(seed), float(pause)):
        print(line, flush=True)
