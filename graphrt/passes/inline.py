"""Puts a temporary's expression in the place of its loads. Dead code removal then drops the temporary.

These passes run before fusion, while each `Compute` still holds one statement.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from graphrt.ir.expressions import Apply, Expr, Load, Position, literal, walk
from graphrt.ir.memory import READ_ONLY_KINDS, Buffer, Kind, View, dense_strides, unit_stride
from graphrt.ir.node import Node, Region, all_accesses, walk_nodes, walk_regions
from graphrt.ir.program import Program
from graphrt.ir.sizes import Dim, Shape
from graphrt.ir.statements import Store, reindex
from graphrt.nodes.compute import Compute
from graphrt.passes.uses import Uses

_MAX_REPEATED_SIZE = 12  # Expressions in a value that is computed again at each use.
_MAX_INLINED_SIZE = 48  # Expressions in a value with one use. Past it, fusion still keeps a temporary in a register.


class _Definition(NamedTuple):
    value: Expr
    shape: Shape  # Of the index space that `value` is over.
    step: int = 0


def propagate_free_values(program: Program) -> None:
    """Numbers, ranges and small functions of params cost less to compute than to load, and never change."""
    uses = Uses(program)
    free: dict[Buffer, _Definition] = {}

    def substitute(load: Load) -> Expr | None:
        view = load.view
        if view.buffer.kind is Kind.CONSTANT and not any(view.strides) and isinstance(view.offset, int):
            items = np.ravel(np.asarray(view.buffer.value))
            return literal(items[view.offset], view.dtype) if 0 <= view.offset < items.size else None
        return _seen_through(free[view.buffer], view) if view.buffer in free else None

    for node in walk_nodes(program.body):
        if isinstance(node, Compute):
            _substitute_loads(node, substitute)
            if (store := _defining_store(node, uses)) and _is_free(store):
                free[store.view.buffer] = _Definition(store.value, node.shape)


def inline_producers(program: Program) -> None:
    uses = Uses(program)
    for region in (*walk_regions(program.body), program.setup):
        _Inliner(uses).run(region)


class _Inliner:
    """Inlines, within one region, arrays with one use, and scalars that would otherwise need a kernel of their own."""

    def __init__(self, uses: Uses) -> None:
        self._uses = uses
        self._definitions: dict[Buffer, _Definition] = {}
        self._reads: dict[Buffer, set[Buffer]] = {}
        self._last_write: dict[Buffer, int] = {}
        self._computed: set[Buffer] = set()  # Last written by a kernel whose tail could take scalar work.

    def run(self, region: Region) -> None:
        for step, node in enumerate(region):
            if isinstance(node, Compute):
                self._inline_into(node)
                self._offer(node, step)
            for access in all_accesses(node):
                if access.writes:
                    self._last_write[access.view.buffer] = step
                    (self._computed.add if isinstance(node, Compute) else self._computed.discard)(access.view.buffer)

    def _offer(self, node: Compute, step: int) -> None:
        store = _defining_store(node, self._uses)
        if store is None:
            return
        buffer, size = store.view.buffer, len(store.expressions)
        reads = {load.view.buffer for load in store.loads}
        if node.shape:
            is_worthwhile = len(self._uses.readers[buffer]) == 1 and size <= _MAX_INLINED_SIZE
        else:
            is_worthwhile = reads.isdisjoint(self._computed) and size <= _MAX_REPEATED_SIZE
        if is_worthwhile:
            self._definitions[buffer], self._reads[buffer] = _Definition(store.value, node.shape, step), reads

    def _inline_into(self, node: Compute) -> None:
        (statement,) = node.statements
        write = statement.write if node.shape else None

        def substitute(load: Load) -> Expr | None:
            view = load.view
            definition = self._definitions.get(view.buffer)
            if definition is None:
                return None
            reads = self._reads[view.buffer]
            if any(self._last_write.get(buffer, -1) > definition.step for buffer in reads):
                return None
            is_repeated = 0 in view.strides or any(
                other.view.buffer is view.buffer and (other.subscripts or other.view != view)
                for other in statement.loads
            )
            value = None if definition.shape and is_repeated else _seen_through(definition, view)
            if value is not None and write is not None and write.view.buffer in reads:
                accesses = (expr.access for expr in walk(value) if isinstance(expr, Load))
                if any(write.conflicts_with(read) and not write.is_in_step_with(read) for read in accesses):
                    return None
            return value

        _substitute_loads(node, substitute)


def _substitute_loads(node: Compute, substitute: Callable[[Load], Expr | None]) -> None:
    (statement,) = node.statements
    values: dict[View, Expr | None] = {}
    for load in statement.loads:
        if not load.subscripts and not load.view.buffer.dtype.names and load.view not in values:
            values[load.view] = substitute(load)
    if any(values.values()):

        def change(expr: Expr) -> Expr:
            return (values.get(expr.view) or expr) if isinstance(expr, Load) and not expr.subscripts else expr

        (node.items or node.tail)[0] = statement.transformed(change)


def _defining_store(node: Node, uses: Uses) -> Store | None:
    statement = node.statements[0] if isinstance(node, Compute) else None
    if not isinstance(statement, Store) or statement.is_scattered or statement.is_guarded or 0 in statement.view.shape:
        return None
    return statement if statement.view.is_whole and uses.is_written_once(statement.view.buffer) else None


def _is_free(store: Store) -> bool:
    """True if the value never changes and is the same at every index, or is just a cast of the index."""
    expressions = store.expressions
    if len(expressions) > _MAX_REPEATED_SIZE:
        return False
    if any(
        load.subscripts or any(load.view.strides) or load.view.buffer.kind not in READ_ONLY_KINDS
        for load in store.loads
    ):
        return False
    varies = any(isinstance(expr, Position) and any(expr.strides) for expr in expressions)
    return not varies or all(expr.function == "cast" for expr in expressions if isinstance(expr, Apply))


class _NotStrided(Exception):
    """An operand, seen through a view of the result, is not a strided view."""


def _seen_through(definition: _Definition, view: View) -> Expr | None:
    """The value of `view`, a view of the defined buffer, as an expression over the view's own index space."""
    shape = definition.shape
    dense = dense_strides(shape)
    if view.shape == shape and view.offset == 0 and view.strides == dense:
        return definition.value
    axes = {(dim, stride): axis for axis, (dim, stride) in enumerate(zip(shape, dense, strict=True))}
    moving = [(dim, stride) for dim, stride in zip(view.shape, view.strides, strict=True) if stride != 0]
    permutes_axes = view.offset == 0 and len(set(moving)) == len(moving) and all(axis in axes for axis in moving)

    def move(offset: Dim, strides: Shape) -> tuple[Dim, Shape]:
        step = unit_stride(shape, strides) if any(strides) else 0
        if step is not None:
            return offset + step * view.offset, tuple(step * stride for stride in view.strides)
        if not permutes_axes:
            raise _NotStrided
        return offset, tuple(
            strides[axes[axis]] if axis[1] != 0 else 0 for axis in zip(view.shape, view.strides, strict=True)
        )

    try:
        return reindex((definition.value,), view.shape, move)[0]
    except _NotStrided:
        return None
