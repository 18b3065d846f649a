"""Builds the simulated libcuda.so.1, against the real cuda.h, into the kernel cache."""

import os
import subprocess
import tempfile
from pathlib import Path

from graphrt.errors import CompileError
from graphrt.toolchain import cache, host
from graphrt.toolchain.nvrtc import INSTALL_HINT
from graphrt.toolchain.sources import kernels_dir

SOURCES = Path(__file__).resolve().with_name("driver")

_COMPILE_FLAGS = (
    "-std=c++17",
    "-O2",
    "-g0",
    "-fPIC",
    "-fvisibility=hidden",
    "-fno-exceptions",
    "-fno-rtti",
    "-fno-threadsafe-statics",
    "-fno-strict-aliasing",
    "-U_FORTIFY_SOURCE",  # Its longjmp refuses to leave a fiber's stack.
    "-D_LIBCPP_VERBOSE_ABORT(...)=__builtin_abort()",
)
_LINK_FLAGS = ("-shared", "-Wl,-soname,libcuda.so.1", "-Wl,-Bsymbolic")


def driver_library() -> Path:
    """The path of the library, which is built if the cache does not hold it."""
    compiler, headers = host.command(), _cuda_headers()
    scheduler = [kernels_dir() / "cpu" / "simt" / name for name in ("scheduler.h", "fiber.h", "thread.h")]
    inputs = [Path(__file__), *sorted(SOURCES.iterdir()), *scheduler, headers / "cuda.h"]
    ingredients = [*compiler, *os.uname()[4:], *(path.read_text(errors="replace") for path in inputs)]
    return cache.fetch("simdriver", ".so", ingredients, lambda: _build(compiler, headers)).path


def is_zig(compiler: list[str]) -> bool:
    return Path(compiler[0]).name == "zig"


def _cuda_headers() -> Path:
    try:
        from cuda.pathfinder import find_nvidia_header_directory
    except ImportError as error:
        raise CompileError(f"cuda.bindings is not installed; {INSTALL_HINT}") from error
    folder = find_nvidia_header_directory("cudart")
    if folder is None:
        raise CompileError(f"cuda.h was not found; {INSTALL_HINT}")
    return Path(folder)


def _build(compiler: list[str], headers: Path) -> bytes:
    # zig would spend minutes building its C++ library, of which the driver uses only what is in headers.
    libraries = ["-nostdlib"] if is_zig(compiler) else []
    with tempfile.TemporaryDirectory(prefix="simdriver-build-") as folder:
        # One unit, so that the standard headers are parsed once.
        Path(folder, "unit.cpp").write_text("".join(f'#include "{path}"\n' for path in sorted(SOURCES.glob("*.cpp"))))
        environment = {**os.environ, "ZIG_GLOBAL_CACHE_DIR": folder, "ZIG_LOCAL_CACHE_DIR": folder}
        for arguments in (
            [*_COMPILE_FLAGS, f"-I{headers}", f"-I{kernels_dir()}", "-c", "unit.cpp", "-o", "unit.o"],
            [*_LINK_FLAGS, *libraries, "unit.o", "-o", "unit.so"],
        ):
            result = subprocess.run(
                [*compiler, *arguments], cwd=folder, env=environment, capture_output=True, text=True
            )
            if result.returncode != 0:
                raise CompileError(f"{compiler[0]} could not build the simulated driver:\n{result.stderr[:8000]}")
        return Path(folder, "unit.so").read_bytes()
