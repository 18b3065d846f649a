"""Elementwise functions, sums and products. Types are promoted by NumPy 2's rules, as in CuPy 14."""

from typing import Any

import numpy as np

from . import _copy, _kernels
from ._creation import asarray
from ._ndarray import ndarray
from .cuda import get_current_stream


def apply(function: np.ufunc, *inputs: Any, out: ndarray | None = None) -> ndarray:
    if function is np.matmul and out is None:
        return matmul(*inputs)
    if function.__name__ not in _kernels.OPERATIONS:
        raise NotImplementedError(f"the stand-in for CuPy has no {function.__name__}")
    if len(inputs) > function.nin:
        inputs, (out,) = inputs[: function.nin], inputs[function.nin :]
    _require_arrays(*(value for value in inputs if not np.isscalar(value)), *([] if out is None else [out]))
    dtype = function.resolve_dtypes((*map(_type_of, inputs), None))[-1]
    shape = np.broadcast_shapes(*(value.shape for value in (*inputs, out) if isinstance(value, ndarray)))
    if out is None:
        out = ndarray(shape, dtype)
    if out.shape != shape:
        raise ValueError("Out shape is mismatched")
    if not np.can_cast(dtype, out.dtype, "same_kind"):
        raise TypeError(f"Cannot cast ufunc '{function.__name__}' output from {dtype!r} to {out.dtype!r}")
    _require_types(dtype, *(value.dtype for value in (*inputs, out) if isinstance(value, ndarray)))
    sources = [
        _copy.safe_to_read(value._layout, out._layout) if isinstance(value, ndarray) else dtype.type(value)
        for value in inputs
    ]
    _kernels.elementwise(function.__name__, dtype, out._layout, *sources)
    return out


def sum(a: ndarray, axis: None = None, dtype: None = None, out: ndarray | None = None) -> ndarray:
    if axis is not None or dtype is not None:
        raise NotImplementedError("the stand-in for CuPy sums only all items, with no dtype")
    if out is None:
        out = ndarray((), a.dtype if a.dtype.kind == "f" else np.int64)
    if out.shape != ():
        raise ValueError("Out shape is mismatched")
    _require_types(a.dtype, out.dtype)
    _kernels.total(out._layout, a._layout)
    return out


def matmul(a: ndarray, b: ndarray) -> ndarray:
    """CuPy multiplies two vectors with kernels of its own, and anything larger with cuBLAS."""
    _require_arrays(a, b)
    if a.ndim == 1 and a.shape == b.shape:
        return sum(a * b, out=ndarray((), np.result_type(a.dtype, b.dtype)))
    if get_current_stream().is_capturing():
        raise NotImplementedError("calling cuBLAS API during stream capture is currently unsupported")
    return asarray(a.get() @ b.get())


def _type_of(value: Any) -> Any:
    """Python's own numbers are weak: they take the other operand's precision."""
    if type(value) in (int, float, complex):
        return type(value)
    return value.dtype if isinstance(value, ndarray) else np.result_type(value)


def _require_arrays(*values: object) -> None:
    for value in values:
        if not isinstance(value, ndarray):
            raise TypeError(f"Unsupported type {type(value)}")


def _require_types(*dtypes: np.dtype) -> None:
    for dtype in dtypes:
        if dtype not in _kernels.TYPES:
            raise NotImplementedError(f"the stand-in for CuPy has no arithmetic for {dtype}")
