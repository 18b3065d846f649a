"""Estimates the volume of the four-dimensional unit ball, drawing batches until the standard error is small enough."""

import argparse
import math
import sys

import graphrt as gr


def ball_volume() -> gr.Graph:
    g = gr.Graph("Monte Carlo")
    rng, batch, goal = g.random(g.param("seed", 0)), g.size("batch", 100_000), g.param("error", 1e-3)
    hits, estimate, error = g.var(0), g.var(0.0), g.var(math.inf)

    with g.while_(lambda: error > goal) as loop:
        # The draws and the count are one kernel, and no point is ever stored.
        hits += gr.sum(sum(rng.uniform(-1, 1, batch) ** 2 for _ in range(4)) < 1)
        points = (loop.index + 1) * batch
        share = (hits + 1) / (points + 2)  # Never 0 or 1, which would claim no error at all.
        estimate[...] = 2**4 * share
        error[...] = 2**4 * gr.sqrt(share * (1 - share) / points)
    g.output("estimate", estimate)
    g.output("standard error", error)
    g.output("points", loop.iterations * batch)
    return g


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--error", type=float, default=1e-3, help="the standard error to reach")
    parser.add_argument("--batch", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.error <= 0 or options.batch < 1:
        parser.error("the error and the batch must be positive")

    estimate = ball_volume().compile()
    result, exact = estimate(**vars(options)), math.pi**2 / 2
    print(f"estimate  {result['estimate']:.5f} ± {result['standard error']:.5f}")
    print(f"exact     {exact:.5f}")
    print(f"points    {result['points']:,} in one launch, on {estimate.device}")
    if abs(result["estimate"] - exact) > 5 * result["standard error"]:
        sys.exit("that is more than the standard error explains")


if __name__ == "__main__":
    main()
