"""Counts keys in a hash table that a CUDA kernel, in hash_table.cu, builds with compare-and-swap.

The table starts small, and the graph builds it again at twice the size until every key has a slot.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

import graphrt as gr

SOURCE = Path(__file__).with_suffix(".cu").read_text()
INSERT, LOOK_UP = gr.Kernel(SOURCE, "insert"), gr.Kernel(SOURCE, "look_up")
EMPTY = 2**64 - 1


def counter() -> gr.Graph:
    g = gr.Graph("hash table")
    keys = g.input("keys", ("n",), np.uint64)
    n, size, is_full = keys.shape[0], g.var(np.uint32(32)), g.var(True)
    slots, tallies = g.empty(8 * n + 64, np.uint64), g.empty(8 * n + 64, np.int32)

    with g.while_(lambda: is_full):
        size *= 2
        g.check(size <= slots.shape[0], "the keys collide too often for the largest table")
        slots[...], tallies[...], is_full[...] = EMPTY, 0, False
        g.launch(INSERT, (keys, n, slots, tallies, size, is_full), threads=n)

    repeats = g.empty(n, np.int32)
    g.launch(LOOK_UP, (keys, n, slots, tallies, size, repeats), threads=n)
    g.output("repeats", repeats)
    g.output("distinct", gr.count_nonzero(tallies))
    g.output("size", size)
    return g


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200_000, help="how many keys to draw")
    parser.add_argument("--range", type=int, default=50_000, help="how many values they are drawn from")
    options = parser.parse_args()
    keys = np.random.default_rng(0).integers(0, options.range, options.count).astype(np.uint64)

    count = counter().compile()
    result = count(keys=keys)
    print(f"{result['distinct']} distinct keys among {len(keys)}, in {result['size']} slots, on {count.device}")
    _, which, counts = np.unique(keys, return_inverse=True, return_counts=True)
    if not np.array_equal(result["repeats"], counts[which]):
        sys.exit("the counts differ from NumPy's")
    print("every count agrees with np.unique")


if __name__ == "__main__":
    main()
