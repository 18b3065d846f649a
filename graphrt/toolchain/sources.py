"""The hand-written C++ and CUDA that ships with the package."""

import functools
import hashlib
from importlib import resources
from pathlib import Path


@functools.cache
def kernels_dir() -> Path:
    """The folder that generated sources include from."""
    return Path(str(resources.files("graphrt") / "kernels")).resolve()


def include_dirs() -> list[Path]:
    return [kernels_dir(), kernels_dir() / "include"]


@functools.cache
def headers_digest() -> str:
    """A hash of every shipped source, so that an upgrade or an edit never meets a stale cache entry."""
    digest = hashlib.sha256()
    for path in sorted(kernels_dir().rglob("*.*")):
        digest.update(path.name.encode())
        digest.update(path.read_bytes())
    return digest.hexdigest()
