"""Making arrays, and bringing them to the host."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import _copy
from ._ndarray import Shape, ndarray
from .cuda import ExternalStream, MemoryPointer, Stream, UnownedMemory, get_current_stream


def empty(shape: Shape, dtype: DTypeLike = float, order: str = "C") -> ndarray:
    return ndarray(shape, dtype, order=order)


def zeros(shape: Shape, dtype: DTypeLike = float, order: str = "C") -> ndarray:
    result = empty(shape, dtype, order)
    _copy.clear(result._layout)
    return result


def empty_like(prototype: ndarray, dtype: DTypeLike | None = None) -> ndarray:
    return empty(prototype.shape, prototype.dtype if dtype is None else dtype, _order_of(prototype))


def zeros_like(a: ndarray, dtype: DTypeLike | None = None) -> ndarray:
    return zeros(a.shape, a.dtype if dtype is None else dtype, _order_of(a))


def asarray(a: Any, dtype: DTypeLike | None = None, order: str | None = None, *, blocking: bool = False) -> ndarray:
    return array(a, dtype, False, order or "K", blocking=blocking)


def array(
    obj: Any, dtype: DTypeLike | None = None, copy: bool = True, order: Any = "K", *, blocking: bool = False
) -> ndarray:
    if not isinstance(obj, ndarray) and hasattr(obj, "__cuda_array_interface__"):
        obj = _wrap(obj)
    if isinstance(obj, ndarray):
        if dtype is None or np.dtype(dtype) == obj.dtype:
            return obj if not copy and (order in "AK" or obj.flags[order]) else obj.copy(order)
        converted = empty(obj.shape, dtype, _order_of(obj) if order in "AK" else order)
        converted[...] = obj
        return converted
    host = np.asarray(obj, dtype, order)
    result = empty(host.shape, host.dtype.newbyteorder("="), _order_of(host))
    result.set(host.astype(result.dtype, copy=False))
    if blocking:
        get_current_stream().synchronize()
    return result


def asnumpy(a: Any, stream: Stream | None = None, order: Any = "C", out: np.ndarray | None = None) -> np.ndarray:
    if hasattr(a, "__cuda_array_interface__"):
        return asarray(a).get(stream, order, out)
    return np.asarray(a, order=order)


def _order_of(a: ndarray | np.ndarray) -> str:
    return "F" if a.flags.f_contiguous and not a.flags.c_contiguous else "C"


def _wrap(owner: Any) -> ndarray:
    """Shares the memory of another library's array, once the stream that it names has finished."""
    interface = owner.__cuda_array_interface__
    if interface.get("stream") is not None:
        ExternalStream(interface["stream"]).synchronize()
    dtype = np.dtype(interface["typestr"])
    size = dtype.itemsize * int(np.prod(interface["shape"]))
    memory = MemoryPointer(UnownedMemory(interface["data"][0], size, owner), 0)
    return ndarray(interface["shape"], dtype, memory, interface.get("strides"))
