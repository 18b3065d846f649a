"""The supported dtypes, and their types in generated code."""

from typing import Any

import numpy as np

from graphrt.errors import GraphError

_C_TYPES = {
    "bool": ("Bool", "bool"),
    "float16": ("Half", "float"),
    "float32": ("float", "float"),
    "float64": ("double", "double"),
    **{f"int{bits}": (f"i{bits}", f"i{bits}") for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (f"u{bits}", f"u{bits}") for bits in (8, 16, 32, 64)},
}
_SUPPORTED = {np.dtype(name): (np.dtype(name), *types) for name, types in _C_TYPES.items()}


def supported(dtype: Any, what: str) -> np.dtype:
    """`dtype` in native byte order, or a GraphError about `what`."""
    try:
        native = np.dtype(dtype).newbyteorder("=")
    except (TypeError, ValueError):
        raise GraphError(f"{what}: {dtype!r} is not a dtype; pass a NumPy dtype such as np.float32") from None
    if native not in _SUPPORTED:
        raise GraphError(f"{what}: dtype {native} is not supported; use one of {', '.join(_C_TYPES)}")
    return _SUPPORTED[native][0]


def storage_type(dtype: np.dtype) -> str:
    """The C++ type in memory."""
    return _SUPPORTED[dtype][1]


def value_type(dtype: np.dtype) -> str:
    """The C++ type in registers."""
    return _SUPPORTED[dtype][2]


def fits(value: int, dtype: np.dtype) -> bool:
    """True unless `dtype` is an integer dtype that cannot hold `value`."""
    return dtype.kind not in "iu" or np.iinfo(dtype).min <= value <= np.iinfo(dtype).max
