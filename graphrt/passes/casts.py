"""Lets a hand-written kernel write its result as the dtype that it is then converted to."""

from __future__ import annotations

from graphrt.ir.expressions import Apply, Load
from graphrt.ir.memory import Kind
from graphrt.ir.node import Node, walk_regions
from graphrt.ir.program import Program
from graphrt.ir.statements import Store
from graphrt.nodes.compute import Compute
from graphrt.passes.uses import Uses


def fold_casts(program: Program) -> None:
    uses = Uses(program)
    for region in walk_regions(program.body):
        places: dict[Node, int] = {node: place for place, node in enumerate(region)}
        folded = set()
        for node in list(region):
            match node:
                case Compute(items=[Store(value=Apply(function="cast", arguments=(Load() as source,))) as store]):
                    old, new = source.view.buffer, store.view.buffer
                case _:
                    continue
            is_whole = source.view.is_whole and store.view.is_whole and old.shape == new.shape
            is_plain = not (source.subscripts or store.is_scattered or store.is_guarded)
            is_fresh = new.kind in (Kind.TEMPORARY, Kind.OUTPUT) and len(uses.writers[new]) == 1
            if not (is_whole and is_plain and is_fresh and uses.is_written_once(old) and uses.readers[old] == {node}):
                continue
            (writer,) = uses.writers[old]
            if writer in places and (changed := writer.with_result_cast(new.view())) is not None:
                region[places[writer]] = changed
                folded.add(node)
        region[:] = [node for node in region if node not in folded]
