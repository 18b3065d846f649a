"""A whole generated kernel: a `Body`, and the hand-written loop that drives it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from graphrt.codegen.items import ItemWriter, block
from graphrt.codegen.space import CUDA_BLOCK, Space, arrange, divide_for_cpu, divide_for_cuda
from graphrt.codegen.tail import TailWriter
from graphrt.codegen.values import Words
from graphrt.ir.expressions import Apply, Search
from graphrt.ir.kernel import Kernel, Launch, Scratch, Target, Word
from graphrt.ir.memory import Kind
from graphrt.ir.sizes import Shape, Sizes, estimate, evaluate_shape
from graphrt.ir.statements import Reduce, Require, Signal, Statement, Store

_MAX_STATE_BYTES = 16  # Of one reducer: a value and an index.
_MAX_UNROLLED_AXIS = 4
_VECTOR_BYTES = 16
_CHEAP_FUNCTIONS = {
    "add",
    "subtract",
    "multiply",
    "cast",
    "where",
    "minimum",
    "maximum",
    "negative",
    "absolute",
    "square",
}


def generate(
    shape: Shape, items: Sequence[Statement], tail: Sequence[Statement], repeats: bool, target: Target
) -> Kernel:
    words = Words()
    space = arrange(shape, items)
    width = _pack_width(space, items) if target.is_cuda else _unrolled_width(space)
    lines = []
    if items:
        writer = ItemWriter(words, space, items, is_packed=target.is_cuda and width > 1)
        lines += writer.write(is_guarded=target.program_can_fail and any(statement.is_guarded for statement in items))
    lines += TailWriter(words, tail, program_can_fail=target.program_can_fail).write(repeats)
    traits = {
        "int kWords": max(len(words), 1),
        "int kRank": len(space.extents),
        "int kKept": space.kept,
        "int kWidth": width,
        "int kCost": _cost(items),
        "bool kIsSerial": any(isinstance(statement, Store) and statement.accumulates for statement in items),
        "bool kIsAcross": space.is_across,
        "bool kHasTail": bool(tail),
        "bool kTailWaits": _tail_waits(items, tail),
    }
    constants = [f"static constexpr {name} = {str(value).lower()};" for name, value in traits.items()]
    driver = "Reduction" if space.is_reduction else "Map" if items else "Scalar"
    source = "\n".join([*block("struct Body", [*constants, *lines]), ";", f"using Kernel = {driver}<Body>;"])
    reducers = sum(isinstance(statement, Reduce) for statement in items)
    waits = bool(traits["bool kTailWaits"])

    def prepare(sizes: Sizes) -> Launch:
        extents = evaluate_shape(space.extents, sizes)
        parts, lanes, blocks = (
            divide_for_cuda(space, extents, width) if target.is_cuda else divide_for_cpu(space, extents)
        )
        partials: Word = 0
        tickets: Word = 0
        if parts > 1:
            partials = Scratch(math.prod(extents[: space.kept]) * parts * reducers * _MAX_STATE_BYTES)
        if target.is_cuda and (parts > 1 or (waits and blocks > 1)):
            tickets = Scratch(4 * (1 + (blocks if parts > 1 else 0)), is_counters=True)
        arguments = [partials, tickets, parts, lanes, *(words.evaluate(sizes) or [0])]
        return Launch(arguments, (blocks, parts, 1), CUDA_BLOCK if items else 1)

    name = "reduce" if space.is_reduction else "map"
    header = f"cuda/{name}.cuh" if target.is_cuda else f"cpu/{name}.h"
    return Kernel(driver.lower(), (header,), source.replace("}\n;", "};"), prepare)


def _pack_width(space: Space, items: Sequence[Statement]) -> int:
    """On CUDA: how many neighbours a thread takes, so that it moves 16 bytes at a time."""
    if not items or space.is_across or estimate(space.extents[-1]) < 32:
        return 1
    views = [load.view for statement in items for load in statement.loads]
    views += [statement.view for statement in items if isinstance(statement, Store)]
    moving = [view for view in views if view.buffer.kind is not Kind.REGISTER and space.strides(view.strides)[-1] != 0]
    if not moving or any(space.strides(view.strides)[-1] != 1 or view.dtype.names for view in moving):
        return 1
    return min(_VECTOR_BYTES // max(view.dtype.itemsize for view in moving), 8)


def _unrolled_width(space: Space) -> int:
    """On the CPU: the length of a short last axis, which is unrolled so that the one before it is vectorised."""
    others = len(space.extents) - 1 - (space.kept if space.is_reduction and not space.is_across else 0)
    last = space.extents[-1] if others > 0 else None
    return last if isinstance(last, int) and 1 < last <= _MAX_UNROLLED_AXIS else 1


def _cost(items: Sequence[Statement]) -> int:
    """Roughly how long one item takes, in units of a copy, rounded so that similar kernels share their source."""
    expressions = [expr for statement in items for expr in statement.expressions]
    slow = sum(isinstance(expr, Apply) and expr.function not in _CHEAP_FUNCTIONS for expr in expressions)
    slow += 8 * sum(
        isinstance(x, Search) or (isinstance(x, Apply) and x.function.startswith("random_")) for x in expressions
    )
    return 1 << (len(expressions) // 8 + 2 * slow).bit_length()


def _tail_waits(items: Sequence[Statement], tail: Sequence[Statement]) -> bool:
    """False if the tail may run beside the items, which on CUDA saves finding the block that finishes last."""
    if any(isinstance(s, Require) for s in items) and any(s.is_guarded or isinstance(s, Signal) for s in tail):
        return True
    accesses = [access for statement in items for access in statement.accesses]
    return any(a.conflicts_with(b) for statement in tail for a in statement.accesses for b in accesses)
