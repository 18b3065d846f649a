"""The stand-in's arithmetic gives NumPy's values and types."""

import itertools
import operator

import numpy as np
import pytest
import simdriver_harness  # noqa: F401  (skips these tests on any other driver)

cupy = pytest.importorskip("cupy")

DTYPES = [np.float32, np.float64, np.int32, np.int64]


def check(function, *hosts):
    result = function(*(cupy.asarray(host) if isinstance(host, np.ndarray) else host for host in hosts))
    assert isinstance(result, cupy.ndarray)
    np.testing.assert_array_equal(result.get(), function(*(host * 1 for host in hosts)), strict=True)


@pytest.mark.parametrize("function", [operator.add, operator.sub, operator.mul, operator.truediv])
def test_binary_operators_broadcast_and_promote(function):
    for left, right in itertools.product(DTYPES, DTYPES):
        check(function, np.array([[-7], [2**30]], left), np.array([3, -5, 9], right))
    for dtype, scalar in itertools.product(DTYPES, [3, 0.1, np.float64(0.1), np.int32(2)]):
        check(function, np.array([4, -7], dtype), scalar)
        check(function, scalar, np.array([4, -7], dtype))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0, 2), (7, 11)], ids=str)
def test_functions_of_one_array(dtype, shape):
    host = np.arange(np.prod(shape), dtype=dtype).reshape(shape)
    for function in (operator.neg, np.sqrt, np.sum, np.zeros_like, lambda x: (-x).T.sum()):
        check(function, host)


def test_writing_in_place():
    def update(x, counts):
        x += counts
        x[1:] -= x[:-1]
        x *= x[0]
        x /= 4
        np.subtract(1, x[::-1], out=x)
        counts[::2] = x[::2]
        counts[1::2] = 2.5
        return np.multiply(x, counts, x)

    check(update, np.arange(1, 101, dtype=np.float32), np.arange(100))


def test_functions_of_the_module():
    x = cupy.asarray(np.array([9.0, 16.0]))
    assert cupy.add(cupy.multiply(cupy.sqrt(x), 3), cupy.subtract(x, 1), out=x) is x
    assert x.tolist() == [17, 27]
    check(operator.matmul, np.eye(2)[::-1], np.array([1.0, 2.0]))


def test_what_cupy_refuses():
    x = cupy.zeros(3, np.int32)
    with pytest.raises(TypeError, match="Cannot cast"):
        x /= 2
    with pytest.raises(TypeError, match="Unsupported type"):
        x + np.ones(3)
    with pytest.raises(ValueError, match="Out shape"):
        x += cupy.zeros((2, 3), np.int32)
    with pytest.raises(ValueError, match="non-scalar"):
        x[...] = np.ones(3)


def test_a_raw_kernel_describes_itself():
    kernel = cupy.RawKernel("// Nothing.", "name", options=("-DN=1",))
    assert (kernel.code, kernel.name, kernel.options, kernel.backend) == ("// Nothing.", "name", ("-DN=1",), "nvrtc")
