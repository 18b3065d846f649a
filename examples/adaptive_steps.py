"""Integrates the Van der Pol oscillator with an adaptive step, by the Bogacki-Shampine 3(2) pair.

One launch advances the solution to the next sample, in as many accepted and rejected steps as that takes.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np
import scipy.integrate

import graphrt as gr

MU, START, END = 8.0, (2.0, 0.0), 40.0


def slope(y: Any, mu: Any) -> Any:
    """Works on NumPy's arrays and on graphrt's."""
    return np.stack([y[1], mu * (1 - y[0] ** 2) * y[1] - y[0]])


def stepper(samples: int) -> gr.Graph:
    g = gr.Graph("adaptive steps")
    mu, tol = g.param("mu", MU), g.param("tol", 1e-7)
    y, t, h = g.state("y", START), g.state("t", 0.0), g.state("h", 0.1)
    accepted, rejected = g.state("accepted", 0), g.state("rejected", 0)
    history, row = g.state("history", 0.0, shape=(samples, 4)), g.state("row", 0)

    stop = (row + 1) * (END / samples)
    with g.while_(lambda: t < stop, max_iterations=100_000, name="until the next sample"):
        dt = gr.minimum(h, stop - t)
        k1 = slope(y, mu)
        k2 = slope(y + dt / 2 * k1, mu)
        k3 = slope(y + dt * 3 / 4 * k2, mu)
        trial = y + dt * (2 * k1 + 3 * k2 + 4 * k3) / 9
        error = gr.norm(dt * (-5 * k1 + 6 * k2 + 8 * k3 - 9 * slope(trial, mu)) / 72) / tol
        proposal = dt * gr.clip(0.9 * error ** (-1 / 3), 0.2, 5)
        with g.if_(error <= 1, name="accept or reject"):
            y[...] = trial
            t += dt
            h[...] = gr.where(dt < h, h, proposal)  # A step cut short at a sample says nothing of the next.
            accepted += 1
        with g.else_():
            h[...] = proposal
            rejected += 1
    history[row] = g.var([t, y[0], y[1], h])
    row += 1
    return g


def plot(history: np.ndarray, reference: np.ndarray, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 5), layout="constrained")
    solution, steps = figure.subplots(2, sharex=True)
    solution.plot(history[:, 0], history[:, 1], label="graphrt")
    solution.plot(history[::8, 0], reference[::8], ".", color="black", markersize=4, label="SciPy")
    solution.set(ylabel="x", title=f"Van der Pol oscillator, μ = {MU:g}")
    solution.legend(loc="lower left")
    steps.semilogy(history[:, 0], history[:, 3], color="tab:orange")
    steps.set(xlabel="t", ylabel="step size")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=800)
    parser.add_argument("--tol", type=float, default=1e-7, help="the error allowed in one step")
    parser.add_argument("--plot", type=Path, default=Path("adaptive_steps.png"))
    options = parser.parse_args()

    with stepper(options.samples).compile() as exe:
        exe.bind(tol=options.tol)
        exe.replay(options.samples)
        history = exe.read("history")
        print(f"{exe.read('accepted')} steps accepted and {exe.read('rejected')} rejected, on {exe.device}")

    times = history[:, 0]
    solution = scipy.integrate.solve_ivp(
        lambda _, y: slope(y, MU), (0, times[-1]), START, "DOP853", times, rtol=1e-11, atol=1e-11
    )
    difference = np.abs(history[:, 1] - solution.y[0]).max()
    print(f"largest difference from SciPy: {difference:.1e}")
    plot(history, solution.y[0], options.plot)
    print(f"plot: {options.plot}")
    if not difference < 1e4 * options.tol:
        sys.exit("that is more than the tolerance explains")


if __name__ == "__main__":
    main()
