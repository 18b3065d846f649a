"""Solves Poisson's equation by Jacobi sweeps of a CUDA kernel, jacobi.cu, that runs in a loop on either device."""

import argparse
import sys
from pathlib import Path

import numpy as np
import scipy.fft

import graphrt as gr

PATCH = 16
SWEEP = gr.Kernel(Path(__file__).with_suffix(".cu").read_text(), f"sweep<{PATCH}>")


def jacobi() -> gr.Graph:
    g = gr.Graph("Jacobi")
    source, tol = g.input("source", ("rows", "columns"), np.float64), g.param("tol", 1e-6)
    rows, columns = source.shape
    u, v = g.zeros((rows + 2, columns + 2)), g.zeros((rows + 2, columns + 2))
    changes = g.full(((rows + PATCH - 1) // PATCH, (columns + PATCH - 1) // PATCH), np.inf)

    with g.while_(lambda: changes.max() > tol, max_iterations=1_000_000) as loop:
        for old, new in ((u, v), (v, u)):
            g.launch(SWEEP, (old, source, new[1:-1, 1:-1], changes), threads=(columns, rows), block=(PATCH, PATCH))
    g.output("u", u[1:-1, 1:-1])
    g.output("sweeps", 2 * loop.iterations)
    return g


def direct_solve(source: np.ndarray) -> np.ndarray:
    """The sine transform makes the five-point Laplacian diagonal."""
    down, across = (2 - 2 * np.cos(np.pi * np.arange(1, n + 1) / (n + 1)) for n in source.shape)
    return scipy.fft.idstn(scipy.fft.dstn(source, 1) / np.add.outer(down, across), 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=48)
    parser.add_argument("--tol", type=float, default=1e-6, help="stop when no point changes by more in a sweep")
    options = parser.parse_args()
    source = np.random.default_rng(0).random((options.side, options.side)) / options.side**2

    solve = jacobi().compile()
    result = solve(source=source, tol=options.tol)
    difference = np.abs(result["u"] - direct_solve(source)).max()
    print(f"{result['sweeps']} sweeps in one launch, on {solve.device}")
    print(f"largest difference from a direct solve: {difference:.1e}")
    if not difference < options.tol * (options.side + 1) ** 2:
        sys.exit("that is more than the tolerance explains")


if __name__ == "__main__":
    main()
