"""The array class."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from . import _copy, _dlpack
from ._operators import Operators
from .cuda import Device, ExternalStream, MemoryPointer, Stream, alloc, get_current_stream

Shape = int | Sequence[int]

_LEGACY_STREAM = 1  # Both export protocols forbid 0.
_NO_ORDERING = -1


class ndarray(Operators):
    def __init__(
        self,
        shape: Shape,
        dtype: DTypeLike = float,
        memptr: MemoryPointer | None = None,
        strides: Sequence[int] | None = None,
        order: str = "C",
    ) -> None:
        self.shape = tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))
        self.dtype = np.dtype(dtype)
        if any(length < 0 for length in self.shape):
            raise ValueError("Negative dimensions are not allowed")
        if self.dtype.kind not in "biufcV":
            raise ValueError(f"Unsupported dtype {self.dtype}")
        self.ndim, self.size, self.itemsize = len(self.shape), math.prod(self.shape), self.dtype.itemsize
        self.nbytes = self.size * self.itemsize
        if strides is None and order == "F":
            strides = [self.itemsize * math.prod(self.shape[:axis]) for axis in range(self.ndim)]
        self.data = alloc(self.nbytes) if memptr is None else memptr
        self._layout = _copy.layout(self.data, self.shape, self.dtype, None if strides is None else tuple(strides))
        self.strides = self._layout.strides
        self.flags = self._layout.flags
        self.base: ndarray | None = None

    @property
    def device(self) -> Device:
        return self.data.device

    @property
    def T(self) -> ndarray:
        return self._view(self._layout.T)

    def reshape(self, *shape: Any) -> ndarray:
        source = self if self.flags.c_contiguous else self.copy()
        return source._view(source._layout.reshape(*shape))

    def get(self, stream: Stream | None = None, order: Any = "C", out: np.ndarray | None = None) -> np.ndarray:
        with self.device, stream or get_current_stream():
            host = _copy.copy_to_host(self._layout)
        if out is None:
            return np.asarray(host, order=order)
        np.copyto(out, host, casting="no")
        return out

    def set(self, arr: np.ndarray, stream: Stream | None = None) -> None:
        if not isinstance(arr, np.ndarray):
            raise TypeError("Only numpy.ndarray can be set to cupy.ndarray")
        if arr.dtype != self.dtype:
            raise TypeError(f"{arr.dtype} array cannot be set to {self.dtype} array")
        if arr.shape != self.shape:
            raise ValueError(f"Shape mismatch. Old shape: {self.shape}, new shape: {arr.shape}")
        if not (self.flags.c_contiguous or self.flags.f_contiguous):
            raise RuntimeError("Cannot set to non-contiguous array")
        target, host = (self._layout, arr) if self.flags.c_contiguous else (self._layout.T, arr.T)
        with self.device, stream or get_current_stream():
            _copy.copy_from_host(target, host)

    def item(self) -> Any:
        return self.get().item()

    def tolist(self) -> Any:
        return self.get().tolist()

    def fill(self, value: Any) -> None:
        if np.ndim(value):
            raise ValueError(f"non-scalar {type(value).__module__}.{type(value).__name__} cannot be used for fill")
        with self.device:
            if isinstance(value, ndarray):
                _copy.copy_on_device(self._layout, value._layout)
            else:
                _copy.fill(self._layout, np.asarray(value).astype(self.dtype))

    def copy(self, order: str = "C") -> ndarray:
        if order in "AK":
            order = "F" if self.flags.f_contiguous and not self.flags.c_contiguous else "C"
        with self.device:
            result = ndarray(self.shape, self.dtype, order=order)
        result[...] = self
        return result

    def __getitem__(self, key: Any) -> ndarray:
        parts = key if isinstance(key, tuple) else (key,)
        basic = (int, np.integer, slice, type(None), type(Ellipsis))
        if not all(isinstance(part, basic) and not isinstance(part, bool) for part in parts):
            raise NotImplementedError("the stand-in for CuPy has only basic indexing")
        # With an ellipsis NumPy gives a view even of one element, rather than reading it.
        return self._view(self._layout[parts if Ellipsis in parts else (*parts, Ellipsis)])

    def __setitem__(self, key: Any, value: Any) -> None:
        target = self[key]
        if not isinstance(value, ndarray):
            target.fill(value)
            return
        with self.device:
            _copy.copy_on_device(target._layout, value._layout)

    def __len__(self) -> int:
        return len(self._layout)

    def __bool__(self) -> bool:
        return bool(self.get())

    def __int__(self) -> int:
        return int(self.get())

    def __float__(self) -> float:
        return float(self.get())

    def __repr__(self) -> str:
        return repr(self.get())

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "descr": self.dtype.descr,
            "strides": None if self.flags.c_contiguous else self.strides,
            "data": (self.data.ptr if self.size else 0, False),
            "stream": get_current_stream().ptr or _LEGACY_STREAM,
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.CUDA_DEVICE_TYPE, self.data.device_id

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("the stand-in for CuPy exports an array only in place")
        consumer = _LEGACY_STREAM if stream is None else stream
        if not isinstance(consumer, int) or consumer == 0 or consumer < _NO_ORDERING:
            raise ValueError(f"On CUDA, the valid stream for the DLPack protocol is -1, 1, 2 or a handle, not {stream}")
        with self.device:
            producer = get_current_stream()
            if consumer not in (_NO_ORDERING, producer.ptr or _LEGACY_STREAM):
                ExternalStream(consumer).wait_event(producer.record())
        return _dlpack.capsule(self._layout, self.data.device_id, max_version)

    def _view(self, layout: np.ndarray) -> ndarray:
        offset = layout.ctypes.data - self._layout.ctypes.data if layout.size else 0
        view = ndarray(layout.shape, self.dtype, self.data + offset, layout.strides)
        view.base = self if self.base is None else self.base
        return view
