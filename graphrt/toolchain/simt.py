"""CUDA C++ through the host compiler, on `kernels/cpu/simt.h`."""

from __future__ import annotations

import ctypes
import functools
import re
import zlib
from collections.abc import Sequence
from pathlib import Path

from graphrt.errors import CompileError
from graphrt.limits import MAX_SHARED_BYTES
from graphrt.toolchain import cache, host
from graphrt.toolchain.sources import kernels_dir
from graphrt.toolchain.units import Unit

# Where a user's source starts. It then takes the same branches of `#if __CUDA_ARCH__` as on a GPU.
DEFINE_ARCHITECTURE = "#ifdef GRAPHRT_ARCHITECTURE\n#define __CUDA_ARCH__ GRAPHRT_ARCHITECTURE\n#endif"

_PARENTHESES = r"\((?:[^()]|\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))*\)"
_ALIGNMENT = rf"(?:(?:alignas|__attribute__)\s*{_PARENTHESES}\s*)"
_DYNAMIC_SHARED = re.compile(
    rf"{_ALIGNMENT}?\b(?:extern\s+((?:volatile\s+)?){_ALIGNMENT}?thread_local|thread_local\s+extern)\s+{_ALIGNMENT}?"
    rf"([^;{{}}]*?)(\w+)\s*\[\s*\]((?:\s*\[[^\]]+\])*)\s*{_ALIGNMENT}?"
)
_ALIGNED_SHARED = re.compile(rf"\b((?:static\s+)?thread_local)\s+(alignas\s*{_PARENTHESES})")
_BOUNDS = re.compile(rf"__attribute__\(\(graphrt_launch_bounds({_PARENTHESES})\)\)")
_SCOPES = re.compile(
    r"""(\bnamespace\b[^;{}()]*\{|\bextern\s*"C(?:\+\+)?"\s*\{)|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'|[{}]"""
)


def compile_unit(unit: Unit, flags: Sequence[str] = ()) -> cache.Entry:
    """A shared library of `unit`, whose text includes the SIMT header."""
    flags = [
        *flags,
        "-nostdinc",  # What CUDA lacks must not be found here either.
        "-UNDEBUG",  # zig defines it.
        f"-I{kernels_dir() / 'cpu/simt/include'}",
        *(option.replace("--std", "-std") for option in unit.options if option.startswith(("-I", "--std"))),
    ]
    needs_rewrites = unit.mentions("__shared__|__launch_bounds__")

    def build(*more: str) -> bytes:
        return host.build(unit.text, [*flags, *more], unit.files, _rewritten if needs_rewrites else None)

    def build_for_either_branch() -> bytes:
        if not unit.mentions("__CUDA_ARCH__(?! GRAPHRT)"):
            return build()
        try:
            return build("-DGRAPHRT_ARCHITECTURE=900")
        except CompileError as error:
            if not unit.mentions(r"(?:ifn?def\s+|defined\W+)__CUDA_ARCH__"):
                raise
            # The device's branch may hold PTX, and the host's then does the same without.
            try:
                return build()
            except CompileError:
                raise error from None

    return host.fetch([repr(unit), *flags, _rewrites_version()], build_for_either_branch)


@functools.cache
def runtime_address() -> int:
    """Of the `Runtime` in `kernels/cpu/simt/runtime.h`, whose library is never unloaded."""
    library = host.load_library(host.compile_library('#include "cpu/simt/runtime.cpp"\n').path)
    return ctypes.addressof(ctypes.c_char.in_dll(library, "graphrt_simt_runtime"))


@functools.cache
def _rewrites_version() -> str:
    return str(zlib.crc32(Path(__file__).read_bytes()))


def _rewritten(text: str) -> str:
    """Does, to preprocessed text, what macros could not. Lines keep their numbers."""
    text = _ALIGNED_SHARED.sub(r"\2 \1", _with_dynamic_shared(text))
    # A kernel's bounds move into its body, or to the next definition of the same name.
    for match in reversed(list(_BOUNDS.finditer(text))):
        rest = text[match.end() :]
        name = re.search(r"\b(?!__attribute__)(\w+)\s*(?:<[^;{(]*>)?\s*\(", re.sub(_ALIGNMENT, "", rest[:1000]))
        body = name and re.search(rf"\b{name[1]}\s*(?:<[^;{{(]*>)?\s*{_PARENTHESES}[^;{{]*\{{", rest)
        if body:
            mark = f"::graphrt::simt::mark_launch_bounds<{match[1][1:-1]}>();".replace("\n", " ")
            text = text[: match.end()] + rest[: body.end()] + mark + rest[body.end() :]
    return text


def _with_dynamic_shared(text: str) -> str:
    """In a function it is a pointer to the block's memory. Outside one, only a symbol can stand for it."""
    is_symbol = any(_is_outside_functions(text, match.start()) for match in _DYNAMIC_SHARED.finditer(text))

    def replacement(match: re.Match[str]) -> str:
        item, name, rows = f"{match[1] or ''}{match[2]}", match[3], match[4]
        if is_symbol:
            declaration = f'extern __thread {item} {name}[]{rows} __asm__("graphrt_dynamic_shared")'
        else:
            declaration = (
                f"{item} (*const {name}){rows} = static_cast<{item} (*){rows}>(::graphrt::simt::dynamic_shared)"
            )
        return declaration.replace("\n", " ") + "\n" * match[0].count("\n")

    definition = f"""
#ifndef GRAPHRT_PROBE
extern "C" {{ alignas(128) __attribute__((used)) thread_local char graphrt_dynamic_shared[{MAX_SHARED_BYTES}]; }}
#endif
"""
    return _DYNAMIC_SHARED.sub(replacement, text) + definition * is_symbol


def _is_outside_functions(text: str, position: int) -> bool:
    are_namespaces: list[bool] = []
    for match in _SCOPES.finditer(text, 0, position):
        if match[0] == "}":
            del are_namespaces[-1:]
        elif match[1] or match[0] == "{":
            are_namespaces.append(bool(match[1]))
    return all(are_namespaces)
