"""An array's operators, and its answers to NumPy's functions."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np


def _cupy() -> Any:
    """Looked up late, because the functions that make arrays need the class that this module is part of."""
    return sys.modules[__package__]


def _forms(function: np.ufunc) -> tuple[Callable[..., Any], Callable[..., Any], Callable[..., Any]]:
    """The plain, reflected and in-place forms of an operator."""
    return (
        lambda self, other: function(self, other),
        lambda self, other: function(other, self),
        lambda self, other: function(self, other, out=self),
    )


class Operators:
    __add__, __radd__, __iadd__ = _forms(np.add)
    __sub__, __rsub__, __isub__ = _forms(np.subtract)
    __mul__, __rmul__, __imul__ = _forms(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _forms(np.divide)
    __matmul__, __rmatmul__ = _forms(np.matmul)[:2]

    def __neg__(self: Any) -> Any:
        return np.negative(self)

    def sum(self, axis: None = None, dtype: None = None, out: Any = None) -> Any:
        return _cupy().sum(self, axis, dtype, out)

    def __array_ufunc__(self, function: np.ufunc, method: str, *inputs: Any, out: Any = (None,)) -> Any:
        known = (Operators, np.ndarray, np.generic, int, float, complex)
        if method != "__call__" or not all(isinstance(value, known) for value in inputs):
            return NotImplemented
        return _cupy()._arithmetic.apply(function, *inputs, out=out[0])

    def __array_function__(self, function: Any, types: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # NumPy's own code serves for the likes of `np.shape`, and raises TypeError if it tries to read the items.
        implementation = getattr(_cupy(), function.__name__, None) or function._implementation
        return implementation(*args, **kwargs)
