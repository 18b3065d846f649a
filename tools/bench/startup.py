"""A new process that builds, compiles and runs a small CG. Run as a module, this is that process."""

import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy.sparse

from tools.bench import sides
from tools.bench.harness import Comparison, Settings, best_times

_COMPILERS = ("JAX", "Warp")  # The other peers compile nothing for a program.


def startup(settings: Settings) -> Iterator[Comparison]:
    libraries = [sides.OURS, *(peer for peer in settings.peers if peer in _COMPILERS)]
    with tempfile.TemporaryDirectory(prefix="graphrt-bench-") as root:
        for cache, target in (("empty", 1.5), ("warm", 1.0)):
            comparison = Comparison(f"a new process that runs a small CG, {cache} cache", target)
            runs = {
                library: functools.partial(_start, library, settings.device, root, is_warm=cache == "warm")
                for library in libraries
            }
            for library in libraries:
                try:
                    runs[library]()
                except subprocess.CalledProcessError as error:
                    comparison.problems[library] = error.stderr.strip().rpartition("\n")[2]
                    del runs[library]
            comparison.seconds = best_times(runs, settings)
            yield comparison


def _start(library: str, device: str, root: str, *, is_warm: bool) -> None:
    cache = root if is_warm else tempfile.mkdtemp(dir=root)
    caches = {
        "GRAPHRT_CACHE_DIR": f"{cache}/graphrt",
        "WARP_CACHE_PATH": f"{cache}/warp",
        "JAX_COMPILATION_CACHE_DIR": f"{cache}/jax",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    subprocess.run(
        [sys.executable, "-m", __name__, library, device],
        cwd=Path(__file__).parents[2],
        env={**os.environ, **caches},
        capture_output=True,
        text=True,
        check=True,
    )


def _solve(library: str, device: str) -> None:
    matrix = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(100, 100), format="csr")
    b = np.ones(100)
    side = sides.load(library).cg(device, matrix, b, 1e-8, 1000)
    side.run()
    if not np.linalg.norm(b - matrix @ side.result()) < 1e-6:
        sys.exit("wrong answer")


if __name__ == "__main__":
    _solve(*sys.argv[1:])
