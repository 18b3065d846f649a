"""Work runs only when a wait depends on it, so missing waits and missing ordering show."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from simdriver_harness import NON_BLOCKING, Device, control, cu, fails, ok

LEGACY, PER_THREAD = 1, 2


@pytest.fixture
def device():
    with Device() as device:
        yield device


def poll(query, handle):
    while query(handle)[0] == cu.CUresult.CUDA_ERROR_NOT_READY:
        pass


WAITS = {
    "stream": lambda stream, event: cu.cuStreamSynchronize(stream),
    "event": lambda stream, event: cu.cuEventSynchronize(event),
    "stream query": lambda stream, event: poll(cu.cuStreamQuery, stream),
    "event query": lambda stream, event: poll(cu.cuEventQuery, event),
    "context": lambda stream, event: cu.cuCtxSynchronize(),
    "free": lambda stream, event: cu.cuMemFree(ok(cu.cuMemAlloc(1))),
}


@pytest.mark.parametrize("wait", WAITS)
def test_missing_wait(device, wait):
    (word, on_device), stream, event = device.mapped(1), device.stream(), device.event()
    device.launch("store", on_device, 1, stream=stream)
    ok(cu.cuEventRecord(event, stream))
    ok(cu.cuStreamSynchronize(device.stream()))
    assert word[0] == 0
    WAITS[wait](stream, event)
    assert word[0] == 1


@pytest.mark.parametrize(
    ("first", "second", "ordered"),
    [
        (0, LEGACY, True),
        (LEGACY, "blocking", True),
        ("blocking", LEGACY, True),
        (LEGACY, PER_THREAD, True),
        (PER_THREAD, LEGACY, True),
        ("blocking", "blocking", False),
        ("blocking", PER_THREAD, False),
        (LEGACY, "non-blocking", False),
        ("non-blocking", LEGACY, False),
    ],
)
@pytest.mark.parametrize("with_event", [False, True])
def test_order_between_streams(device, first, second, ordered, with_event):
    flags = {"blocking": 0, "non-blocking": NON_BLOCKING}
    first, second = (device.stream(flags[kind]) if kind in flags else kind for kind in (first, second))
    value, (out, out_on_device) = device.array(0), device.mapped(1)
    device.launch("store", value, 1, stream=first)
    if with_event:
        event = device.event()
        ok(cu.cuEventRecord(event, first))
        ok(cu.cuStreamWaitEvent(second, event, 0))
    device.launch("copy", out_on_device, value, stream=second)
    ok(cu.cuStreamSynchronize(second))
    assert out[0] == (ordered or with_event)


def test_an_upload_may_still_be_in_flight_when_it_returns(device):
    value, (out, out_on_device), stream = device.array(0), device.mapped(1), device.stream()
    host = np.ones(1, np.int32)
    ok(cu.cuMemcpyHtoD(value.pointer, host.ctypes.data, 4))
    host[0] = 2
    device.launch("copy", out_on_device, value, stream=stream)
    ok(cu.cuStreamSynchronize(stream))
    assert (out[0], value.get()) == (0, 1)


def test_pinned_memory_is_copied_when_its_turn_comes(device):
    value, (pinned, _), stream = device.empty(()), device.mapped(2), device.stream()
    ok(cu.cuMemcpyHtoDAsync(value.pointer, pinned.ctypes.data, 4, stream))
    ok(cu.cuMemcpyDtoHAsync(pinned.ctypes.data + 4, value.pointer, 4, stream))
    pinned[0] = 7
    assert pinned[1] == 0
    ok(cu.cuStreamSynchronize(stream))
    assert pinned[1] == 7


def test_copies_and_fills(device):
    words = device.empty(4)
    ok(cu.cuMemsetD32(words.pointer, 7, 2))
    ok(cu.cuMemsetD8(words.pointer + 4, 1, 4))
    ok(cu.cuMemcpyDtoD(words.pointer + 8, words.pointer, 8))
    assert words.get().tolist() == [7, 0x01010101] * 2
    with fails("INVALID_VALUE", "no allocation holds"):
        ok(cu.cuMemsetD32(words.pointer, 0, 5))
    with fails("INVALID_VALUE", "overlap"):
        ok(cu.cuMemcpyDtoD(words.pointer + 4, words.pointer, 8))


def test_the_queue_is_bounded(device):
    (count, on_device), stream = device.mapped(1), device.stream()
    graph = device.graph()
    device.add_kernel(graph, "add", on_device, 1)
    executable = device.instantiate(graph)
    for _ in range(10_000):
        ok(cu.cuGraphLaunch(executable, stream))
    assert 7_000 < count[0] < 10_000


def test_elapsed_time(device):
    start, end = device.event(), device.event()
    ok(cu.cuEventRecord(start, 0))
    device.launch("store", device.empty(()), 1, grid=100, block=256)
    ok(cu.cuEventRecord(end, 0))
    with fails("NOT_READY", "waited"):
        ok(cu.cuEventElapsedTime(start, end))
    ok(cu.cuEventSynchronize(end))
    assert 0 < ok(cu.cuEventElapsedTime(start, end)) < 10_000


def test_a_new_thread_has_no_context(device):
    with ThreadPoolExecutor(1) as pool, fails("INVALID_CONTEXT", "no context is current"):
        ok(pool.submit(cu.cuMemAlloc, 4).result())


def test_allocations(device):
    free, total = ok(cu.cuMemGetInfo())
    with fails("OUT_OF_MEMORY", "are free"):
        ok(cu.cuMemAlloc(total + 1))
    before = control.counters()
    pointer = device.empty(25).pointer
    after = control.counters()
    assert [after[key] - before[key] for key in ("allocations", "bytes", "allocations_made")] == [1, 100, 1]
    assert (pointer % 256, ok(cu.cuMemGetInfo())[0]) == (0, free - 100)
    memory_type = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
    assert ok(cu.cuPointerGetAttribute(memory_type, pointer + 99)) == cu.CUmemorytype.CU_MEMORYTYPE_DEVICE
    pageable = np.zeros(1).ctypes.data
    assert cu.cuPointerGetAttribute(memory_type, pageable)[0] == cu.CUresult.CUDA_ERROR_INVALID_VALUE
    with fails("INVALID_VALUE", "in no allocation"):
        ok(cu.cuPointerGetAttribute(cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, pageable))


def test_injected_failure(device):
    control.fail_next("cuMemAlloc", cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY, after=1)
    device.empty(1)
    with fails("OUT_OF_MEMORY", "injected"):
        device.empty(1)
    device.empty(1)
    with pytest.raises(ValueError, match="no function"):
        control.fail_next("cuMemAloc", 2)
