"""What a compiler says of a user's kernel: its parameters, its bounds and what it needs. Nothing parses C++."""

from __future__ import annotations

import functools
import json
import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from graphrt.toolchain import cache, nvrtc, simt
from graphrt.toolchain.sources import headers_digest
from graphrt.toolchain.units import Unit, line_directive

NAME_FILE = "the kernel's name"
# What our text after a user's source needs of the names that its macros might take.
RESERVED_NAMES = "\n".join(f"#undef {name}" for name in ("Kernel", "Plain", "Args", "Type", "run", "table"))
BY_VALUE, POINTER = -2, -1

_ROW = struct.Struct("<6q")
_THREAD_LOCAL_SEGMENT = 7
_COOPERATIVE_PTX = re.compile(
    r"^\s*(?:@\S+\s+)?(?:bar|barrier|mbarrier|shfl|vote|match|redux|activemask|\w*mma)\.", re.MULTILINE
)
_ASSERTING_PTX = re.compile(r"^\s*(?:(?:@\S+\s+)?trap;|(?:call\S*\s+)?__assertfail,)", re.MULTILINE)


class Item(NamedTuple):
    """As `Item` in `kernels/user/facts.cuh`."""

    kind: str
    nbytes: int
    lanes: int
    alignment: int


class Parameter(NamedTuple):
    form: int  # BY_VALUE, POINTER, or a View's rank.
    is_const: bool
    item: Item


class Member(NamedTuple):
    offset: int
    exists: bool
    item: Item


@dataclass(frozen=True)
class Signature:
    parameters: tuple[Parameter, ...]
    bounds: tuple[int, int] | None  # Threads, and blocks for each multiprocessor or 0.
    shared_bytes: int
    cooperates: bool  # It has barriers or warp collectives, or it asserts, which may end a thread.
    asserts: bool


@functools.lru_cache(maxsize=256)
def signature_of(unit: Unit, name: str, architecture: str | None) -> Signature:
    """By NVRTC for `architecture`, or by the host compiler for None."""
    table = f"graphrt::facts::parameters_of(decltype(&{name})())"
    if architecture is None:
        binary = _host_probe(unit, f"GRAPHRT_EXPORT const auto graphrt_kernel = &{name};", table)
        marked = binary.find(b"grtbound")
        bounds = struct.unpack_from("<2q", binary, marked + 8) if marked >= 0 else None
        facts: list[Any] = [
            _rows(binary),
            bounds,
            _thread_local_bytes(binary),
            b"grtwaits" in binary,
            b"grtcheck" in binary,
        ]
    else:
        facts = _device_probe(unit, "", table, architecture, name)
    rows, bounds, shared_bytes, cooperates, asserts = facts
    parameters = tuple(Parameter(form, bool(is_const), Item(chr(kind), *rest)) for form, is_const, kind, *rest in rows)
    return Signature(parameters, bounds and (bounds[0], bounds[1]), shared_bytes, cooperates or asserts, asserts)


@functools.lru_cache(maxsize=256)
def members_of(
    unit: Unit, name: str, index: int, paths: tuple[str, ...], scalars: int, architecture: str | None
) -> Sequence[Member]:
    """The members at `paths`, such as "a.b", of the struct that parameter `index` holds or points to.

    One more follows them, which exists if the struct is known to hold more than `scalars` numbers.
    """
    lines = [f"using GraphrtStruct = graphrt::facts::Nth<{index}, decltype(&{name})>::Type;"]
    lines += [f"GRAPHRT_MEMBER_PROBE(graphrt_member{number}, {path})" for number, path in enumerate(paths)]
    lines.append(f"GRAPHRT_SURPLUS_PROBE(graphrt_member{len(paths)}{', graphrt::facts::Any()' * (scalars + 1)})")
    probes = ", ".join(f"graphrt_member{number}<GraphrtStruct>(0)" for number in range(len(paths) + 1))
    table = f"graphrt::facts::table({probes})"
    if architecture is None:
        rows = _rows(_host_probe(unit, "\n".join(lines), table))
    else:
        rows = _device_probe(unit, "\n".join(lines), table, architecture, name)[0]
    return [Member(offset, bool(exists), Item(chr(kind), *rest)) for offset, exists, kind, *rest in rows]


def _ending(*lines: str) -> str:
    return "\n".join([RESERVED_NAMES, line_directive(NAME_FILE), *lines])


def _host_probe(unit: Unit, lines: str, table: str) -> bytes:
    before = f'#include "cpu/launch.h"\n#include "user/facts.cuh"\n{simt.DEFINE_ARCHITECTURE}'
    after = _ending(lines, f"GRAPHRT_EXPORT constexpr auto graphrt_facts = {table};")
    # The linker drops the source's other kernels, with their marks and their shared memory.
    flags = ["-DGRAPHRT_PROBE", "-O1", "-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"]
    return simt.compile_unit(unit.between(before, after), flags).binary


def _device_probe(unit: Unit, lines: str, table: str, architecture: str, name: str) -> list[Any]:
    after = _ending(lines, f"__device__ auto graphrt_facts = {table};")
    probe = unit.between('#include "user/facts.cuh"', after)

    def build() -> bytes:
        output = nvrtc.run(probe, architecture, ["--ptxas-options=-v"], kernel=name)
        symbol = re.escape(output.symbol)
        heading = re.search(rf"\.entry {symbol}\b[^{{]*", output.ptx)
        assert heading is not None
        threads, blocks = (re.search(rf"\.{word} (\d+)", heading[0]) for word in ("maxntid", "minnctapersm"))
        usage = re.search(rf"entry function '{symbol}'.*?Used \d+ registers([^\n]*)", output.log, re.DOTALL)
        shared = usage and re.search(r"(\d+) bytes smem", usage[1])
        own_code = re.sub(rf"\.entry (?!{symbol}\b).*?\n\}}", "", output.ptx, flags=re.DOTALL)
        bounds = threads and (int(threads[1]), int(blocks[1]) if blocks else 0)
        cooperates, asserts = (bool(pattern.search(own_code)) for pattern in (_COOPERATIVE_PTX, _ASSERTING_PTX))
        return json.dumps([_rows(output.cubin), bounds, int(shared[1]) if shared else 0, cooperates, asserts]).encode()

    ingredients = [repr(probe), name, architecture, headers_digest(), str(nvrtc.version())]
    return list(json.loads(cache.fetch("cuda", ".facts", ingredients, build).binary))


def _rows(binary: bytes) -> list[tuple[int, ...]]:
    start = binary.index(b"grtfacts") + 16
    (count,) = struct.unpack_from("<q", binary, start - 8)
    return list(_ROW.iter_unpack(binary[start : start + count * _ROW.size]))


def _thread_local_bytes(library: bytes) -> int:
    """From the ELF file's table of segments."""
    (start,), (step, count) = struct.unpack_from("<Q", library, 32), struct.unpack_from("<2H", library, 54)
    segments = (struct.unpack_from("<I36xQ", library, start + index * step) for index in range(count))
    return sum(nbytes for kind, nbytes in segments if kind == _THREAD_LOCAL_SEGMENT)
