"""SciPy and NumPy, on the CPU."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse.linalg

from tools.bench.sides import Side


def _side(function: Callable[[], Any]) -> Side:
    return Side(function, function)


def cg(device: str, matrix: Any, b: np.ndarray, tol: float, limit: int) -> Side:
    return _side(lambda: scipy.sparse.linalg.cg(matrix, b, rtol=tol, maxiter=limit)[0])


def six_operations(device: str, x: np.ndarray, y: np.ndarray) -> Side:
    out, spare = np.empty_like(x), np.empty_like(x)

    def run() -> np.ndarray:
        np.add(np.multiply(x, x, out=out), np.multiply(y, y, out=spare), out=out)
        return np.subtract(np.multiply(np.sqrt(out, out=out), 0.5, out=out), x, out=out)

    return _side(run)


def total(device: str, x: np.ndarray) -> Side:
    return _side(x.sum)


def saxpy(device: str, a: float, x: np.ndarray, y: np.ndarray) -> Side:
    out = np.empty_like(x)
    return _side(lambda: np.add(np.multiply(x, a, out=out), y, out=out))
