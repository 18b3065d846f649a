"""Outputs whose lengths only the device knows. Each is packed at the start of memory for its capacity."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from graphrt.backends.base import Backend
from graphrt.ir.program import Program
from graphrt.ir.sizes import evaluate
from graphrt.runtime.bindings import Bound


def cut(backend: Backend, program: Program, bound: Bound) -> Bound:
    """The same memory with the shape that the last launch, which has ended, gave it."""
    places = program.length_places.get(bound.buffer)
    if places is None or program.lengths is None:
        return bound
    lengths = np.empty(evaluate(program.lengths.size, {}), np.int64)
    backend.download(backend.lengths.address, lengths)
    # Before the first launch and after a failure they are unspecified, but must stay within the memory.
    shape = tuple(
        size if place is None else min(max(int(lengths[place]), 0), size)
        for size, place in zip(bound.shape, places, strict=True)
    )
    return replace(bound, shape=shape)
