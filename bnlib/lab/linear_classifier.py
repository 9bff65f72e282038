"""The simplest model that reads digits: one linear layer and a softmax, in NumPy."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from bnlib.lab.data import Split
from bnlib.lab.numpy_network import cross_entropy
from bnlib.reference.numpy_bn import Array


class Classifier(NamedTuple):
    """Weights `(D, 10)` and biases `(10,)`."""

    w: Array
    b: Array

    def accuracy(self, x: Array, y: Array) -> float:
        """The share of the rows of `x` that get their label in `y`."""
        return float(np.mean((x @ self.w + self.b).argmax(axis=1) == y))


def train(split: Split, batches: Iterable[Array], lr: float) -> Classifier:
    """Train from zero weights, with one step of gradient descent for each batch of row numbers."""
    w, b = np.zeros((split.x.shape[1], 10), np.float32), np.zeros(10, np.float32)
    for rows in batches:
        x = split.x[rows]
        dz = cross_entropy(x @ w + b, split.y[rows])[1]
        w -= lr * (x.T @ dz)
        b -= lr * dz.sum(axis=0)
    return Classifier(w, b)
