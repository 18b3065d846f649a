"""What nodes of users' own code share: the passes cannot see into them, and users may order them by hand."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from graphrt.ir.expressions import BOOL
from graphrt.ir.memory import Access, Buffer, Kind, reading, writing
from graphrt.nodes.library import PatchedNode
from graphrt.nodes.operation import Operation
from graphrt.recorder import Recorder


@dataclass(eq=False, kw_only=True)
class OpaqueNode(PatchedNode):
    """Never moved or dropped, since it may print or keep a state. It writes `token`, and reads those in `after`."""

    token: Buffer = field(default_factory=lambda: Buffer((), BOOL, Kind.TOKEN))
    after: list[Buffer] = field(default_factory=list)

    def token_accesses(self) -> list[Access]:
        return [writing(self.token.view()), *(reading(token.view()) for token in self.after)]

    @property
    def is_pure(self) -> bool:
        return False

    @property
    def is_essential(self) -> bool:
        return True

    @property
    def is_guarded(self) -> bool:
        return True


class Step:
    """The node that `g.launch` or `g.capture` made, for the `after=` of a later one."""

    def __init__(self, recorder: Recorder, node: OpaqueNode) -> None:
        self._recorder, self._node = recorder, node

    @property
    def name(self) -> str:
        return self._node.origin.name

    def __repr__(self) -> str:
        return f"<node {self._node.origin}>"


def tokens_of(op: Operation, after: Any) -> list[Buffer]:
    steps = list(after) if isinstance(after, tuple | list | set) else [after]
    for step in steps:
        if not isinstance(step, Step) or step._recorder is not op.recorder:
            raise op.error(f"after= takes what this graph's launch or capture returned, not {step!r}")
    return [step._node.token for step in steps]
