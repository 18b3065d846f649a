"""Particles that turn towards the mean velocity of their cell. At each step a sort bins them into the cells."""

import argparse
import sys

import numpy as np

import graphrt as gr

SIDE, STEP, PULL = 32, 0.01, 0.2  # The unit square wraps round, and has SIDE x SIDE cells.


def cell_of(position: np.ndarray | gr.Array) -> np.ndarray | gr.Array:
    column, row = ((position * SIDE).astype(np.int32) % SIDE).T
    return row * SIDE + column


def flock() -> gr.Graph:
    g = gr.Graph("binning")
    particles = g.input("particles", ("n", 4), np.float64, mutable=True)
    position, velocity = particles[:, :2], particles[:, 2:]

    with g.repeat(g.param("steps", 1)):
        cells, particles[...] = gr.sort_pairs(cell_of(position), particles)
        offsets = gr.searchsorted(cells, g.arange(SIDE * SIDE + 1, dtype=np.int32))
        mean = gr.sum(velocity, segments=offsets) / gr.diff(offsets)[:, None]
        velocity += PULL * (mean[cells] - velocity)
        position[...] = (position + STEP * velocity) % 1
    g.output("fullest", gr.bincount(cell_of(position), length=SIDE * SIDE).max())
    return g


def step_in_numpy(particles: np.ndarray) -> np.ndarray:
    particles = particles[np.argsort(cell_of(particles[:, :2]), kind="stable")]
    position, velocity, cells = particles[:, :2], particles[:, 2:], cell_of(particles[:, :2])
    mean = (
        np.stack([np.bincount(cells, component)[cells] for component in velocity.T], 1)
        / np.bincount(cells)[cells, None]
    )
    velocity += PULL * (mean - velocity)
    position[...] = (position + STEP * velocity) % 1
    return particles


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--particles", type=int, default=100_000)
    parser.add_argument("--steps", type=int, default=20)
    options = parser.parse_args()
    particles = np.random.default_rng(0).uniform([0, 0, -1, -1], 1, (options.particles, 4))
    expected = particles.copy()

    advance = flock().compile()
    fullest = advance(particles=particles, steps=options.steps)["fullest"]
    print(
        f"after {options.steps} steps on {advance.device}, the fullest cell has {fullest} of {len(particles)} particles"
    )
    for _ in range(options.steps):
        expected = step_in_numpy(expected)
    if not np.allclose(particles, expected):
        sys.exit("the particles differ from NumPy's")
    print("all particles agree with NumPy's")


if __name__ == "__main__":
    main()
