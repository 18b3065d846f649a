"""NVRTC, which needs no driver and no GPU."""

import functools
import hashlib
from typing import Any

from graphrt.errors import CompileError
from graphrt.toolchain import cache
from graphrt.toolchain.sources import headers_digest, kernels_dir

INSTALL_HINT = "install graphrt's cu13 extra (cu12 for a CUDA 12 driver)"

_OPTIONS = (
    "--std=c++17",
    "--fmad=false",  # A fused multiply-add would make fusion show in the result.
    "--diag-suppress=177,550",  # Generated code has unused variables.
)


@functools.cache
def _library() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError, OSError) as error:
        raise CompileError(f"NVRTC could not be loaded ({str(error).splitlines()[0]}); {INSTALL_HINT}") from error
    return nvrtc


def version() -> tuple[int, int]:
    _, major, minor = _library().nvrtcVersion()
    return major, minor


def compile_cubin(source: str, architecture: str) -> cache.Entry:
    """A cubin of `source` for `architecture`, such as "sm_90".

    Its source is kept beside it, named by the cubin's SHA-256, for debuggers and other tools that meet the binary.
    """
    options = [*_OPTIONS, f"--gpu-architecture={architecture}"]

    def build() -> bytes:
        cubin, _ = run(source, options)
        cache.store("cuda", hashlib.sha256(cubin).hexdigest() + ".cu", source.encode())
        return cubin

    return cache.fetch("cuda", ".cubin", [source, headers_digest(), str(version()), *options], build)


def resource_report(source: str, architecture: str) -> str:
    """What the compiler says of each kernel's registers, spills and shared memory."""
    return run(source, [*_OPTIONS, f"--gpu-architecture={architecture}", "--ptxas-options=-v"])[1]


def run(source: str, options: list[str]) -> tuple[bytes, str]:
    """The cubin and the compiler's log."""
    nvrtc = _library()
    encoded = [option.encode() for option in (*options, f"-I{kernels_dir()}")]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"unit.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(encoded), encoded)
        log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, log)
        text = log.rstrip(b"\0").decode(errors="replace")
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            major, minor = version()
            raise CompileError(f"NVRTC {major}.{minor} failed with {status.name}:\n{text[:4000]}")
        cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, cubin)
        return bytes(cubin), text
    finally:
        nvrtc.nvrtcDestroyProgram(program)
