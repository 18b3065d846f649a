"""A stand-in for the few parts of CuPy that graphrt and its tests use, since CuPy cannot run on the simulated driver.

Names, signatures and stream behaviour are CuPy's. There is no arithmetic: bring arrays to the host for that.
"""

from . import cuda
from ._creation import array, asarray, asnumpy, empty, zeros
from ._ndarray import ndarray
from .cuda.memory import get_default_memory_pool

__all__ = ["array", "asarray", "asnumpy", "cuda", "empty", "get_default_memory_pool", "ndarray", "zeros"]
__version__ = "13.6.0+simulated"
