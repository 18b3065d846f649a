"""Code written for CuPy is captured as it would be on a GPU, with the same ways to go wrong."""

import numpy as np
import pytest
from simdriver_harness import Device, add_child, control, cu, fails, node_types, ok

cupy = pytest.importorskip("cupy")


@pytest.fixture
def device():
    with Device() as device:
        yield device


def capture(device, allocator, function, *arrays):
    stream = cupy.cuda.Stream(non_blocking=True)
    with stream, cupy.cuda.using_allocator(allocator):
        return device.capture(lambda _: function(*arrays), stream.ptr)


def step(x, y):
    scratch = np.zeros_like(x)
    scratch[1:] = x[:-1]
    scratch[:1].fill(3)
    y[::-1] = np.sqrt(x * x) + scratch.copy() / 2 - x.sum() + x @ x
    x += 1


def test_captured_code_runs_on_each_launch_and_not_before(device):
    x, y, pool = np.arange(8.0), np.zeros(8), cupy.cuda.MemoryPool()
    buffer = device.array([x, y], float)
    memory = cupy.cuda.UnownedMemory(buffer.pointer, 2 * x.nbytes, buffer)
    arrays = [cupy.ndarray(8, float, cupy.cuda.MemoryPointer(memory, at), strides=(8,)) for at in (0, x.nbytes)]
    default_bytes = cupy.get_default_memory_pool().total_bytes()
    graph, child = device.graph(), capture(device, pool.malloc, step, *arrays)
    assert cupy.get_default_memory_pool().total_bytes() == default_bytes
    assert node_types(child)[:3] == ["MEMSET", "MEMCPY", "KERNEL"]
    add_child(device.body(graph), child)
    executable = device.instantiate(graph)
    for _ in range(3):
        np.testing.assert_array_equal(buffer.get(), [x, y])
        device.replay(executable)
        step(x, y)


def test_a_pool_reuses_temporaries_and_frees_them_when_collected(device):
    x, pool = cupy.zeros(4), cupy.cuda.MemoryPool()
    live = control.counters()["allocations"]
    executable = device.instantiate(capture(device, pool.malloc, lambda: x + 1 + 2 + 3 + 4))
    assert (pool.used_bytes(), pool.total_bytes()) == (0, 2 * 512)
    device.replay(executable)
    del pool
    assert control.counters()["allocations"] <= live
    with fails("ILLEGAL_ADDRESS", "has been freed"):
        device.replay(executable)


@pytest.mark.parametrize("pooled", [False, True])
def test_freeing_a_temporary_invalidates_the_capture(device, pooled):
    x, pool = cupy.zeros(4), cupy.cuda.MemoryPool()

    def function():
        x[...] = x + 1
        pool.free_all_blocks()

    with fails("STREAM_CAPTURE_INVALIDATED", "cuMemFree"):
        capture(device, pool.malloc if pooled else None, function)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: x @ x, NotImplementedError, "calling cuBLAS API during stream capture"),
        (lambda x: x.get(), RuntimeError, "D2H transfers"),
        (lambda x: float(x.sum()), RuntimeError, "D2H transfers"),
        (lambda x: cupy.asarray(np.ones(2)), RuntimeError, "H2D transfers"),
    ],
)
def test_what_cupy_refuses_leaves_the_capture_valid(device, function, error, message):
    def attempt(x):
        with pytest.raises(error, match=message):
            function(x)
        assert cupy.cuda.get_current_stream().is_capturing()

    capture(device, cupy.cuda.get_allocator(), attempt, cupy.zeros((2, 2)))
    assert not cupy.cuda.get_current_stream().is_capturing()


def test_a_host_function_is_a_node_that_no_body_takes(device):
    calls = []

    def function():
        cupy.cuda.get_current_stream().launch_host_func(calls.append, "called")

    child = capture(device, None, function)
    with fails("INVALID_VALUE", "a body holds only"):
        add_child(device.body(device.graph()), child)
    function()
    assert calls == []
    ok(cu.cuCtxSynchronize())
    assert calls == ["called"]


def test_stream_ordered_temporaries_are_nodes(device):
    x = cupy.zeros(4)
    assert node_types(capture(device, cupy.cuda.malloc_async, lambda: x + 1)) == ["MEM_ALLOC", "KERNEL", "MEM_FREE"]
