"""Child graphs run like any others, and bring nothing into a body that it could not hold itself."""

import ctypes

import numpy as np
import pytest
from simdriver_harness import WHILE, Device, add_child, control, cu, fails, node_types, ok


@pytest.fixture
def device():
    with Device() as device:
        yield device


def wrapped(device, child):
    graph = device.graph()
    add_child(graph, child)
    return graph


def test_a_child_is_a_clone_and_runs_in_a_loop(device):
    graph, counter = device.graph(), device.array(0)
    handle = device.handle(graph, default=1)
    _, (body,) = device.add_conditional(graph, WHILE, handle)
    with Device() as inner:
        child = inner.capture(lambda stream: device.launch("add", counter, 2, stream=stream))
        node = add_child(body, wrapped(inner, child))
        device.add_kernel(child, "store", counter, 100)
    device.add_kernel(body, "continue_below", handle, counter, 5, after=[node])
    device.replay(device.instantiate(graph))
    assert counter.get() == 6
    outer = control.last_graph()[0]["bodies"][0][0]
    assert (outer["kind"], outer["bodies"][0][0]["bodies"][0][0]["name"]) == ("child", "add")
    clone = ok(cu.cuGraphChildGraphNodeGetGraph(node))
    assert node_types(clone) == ["GRAPH"]
    with fails("INVALID_VALUE", "belongs to its node"):
        ok(cu.cuGraphDestroy(clone))


@pytest.mark.parametrize("planted", [False, True])
def test_missing_edge_to_a_child(device, planted):
    graph, value, out = device.graph(), device.array(0), device.empty(())
    writer = add_child(graph, device.capture(lambda stream: device.launch("add", value, 1, stream=stream)))
    reader = device.capture(lambda stream: ok(cu.cuMemcpyDtoDAsync(out.pointer, value.pointer, 4, stream)))
    add_child(graph, reader, after=[] if planted else [writer])
    executable, stale_reads = device.instantiate(graph), 0
    for _ in range(30):
        device.replay(executable)
        stale_reads += out.get() != value.get()
    assert (stale_reads > 0) == planted


def test_what_no_child_holds(device):
    graph, branching = device.graph(), device.graph()
    device.body(branching)
    for child in (branching, device.capture(lambda stream: ok(cu.cuMemAllocAsync(4, stream)))):
        with fails("NOT_SUPPORTED", "cannot hold conditional, allocation"):
            add_child(graph, child)
    with fails("INVALID_VALUE", "empty child"):
        add_child(graph, device.graph())


def test_a_host_node_cannot_reach_a_body_through_children(device):
    graph, child, event = device.graph(), device.graph(), device.event()
    callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: None)
    host = cu.CUDA_HOST_NODE_PARAMS()
    host.fn = ctypes.cast(callback, ctypes.c_void_p).value
    ok(cu.cuGraphAddEmptyNode(child, [], 0))
    clone_in_body = ok(cu.cuGraphChildGraphNodeGetGraph(add_child(device.body(graph), child)))
    with fails("INVALID_VALUE", "a body holds only"):
        ok(cu.cuGraphAddEventRecordNode(clone_in_body, [], 0, event))
    ok(cu.cuGraphAddHostNode(child, [], 0, host))
    add_child(graph, child)
    with fails("INVALID_VALUE", "a body holds only"):
        add_child(device.body(device.body(graph)), wrapped(device, child))


def test_a_body_copies_pinned_memory_but_not_pageable(device):
    graph, value, pageable, (pinned, _) = device.graph(), device.array(5), np.zeros(1, np.int32), device.mapped(1)

    body = device.body(graph)

    def download_to(host):
        return wrapped(device, device.capture(lambda s: ok(cu.cuMemcpyAsync(host.ctypes.data, value.pointer, 4, s))))

    with fails("INVALID_VALUE", "pageable"):
        add_child(body, download_to(pageable))
    add_child(graph, download_to(pageable))
    add_child(body, download_to(pinned))
    device.replay(device.instantiate(graph))
    assert pageable[0] == pinned[0] == 5


@pytest.mark.parametrize("kind", ["kernel", "memcpy", "memset"])
def test_a_captured_node_outlives_its_memory(device, kind):
    source = device.array(0)
    with Device() as owner:
        out = owner.empty(())
        work = {
            "kernel": lambda stream: device.launch("store", out, 1, stream=stream),
            "memcpy": lambda stream: ok(cu.cuMemcpyDtoDAsync(out.pointer, source.pointer, 4, stream)),
            "memset": lambda stream: ok(cu.cuMemsetD8Async(out.pointer, 0, 4, stream)),
        }[kind]
        executable = device.instantiate(wrapped(device, device.capture(work)))
    with fails("ILLEGAL_ADDRESS", "has been freed"):
        device.replay(executable)


def test_a_captured_node_outlives_its_module(device):
    out = device.empty(())
    with Device() as owner:
        child = device.capture(lambda stream: owner.launch("store", out, 1, stream=stream))
        executable = device.instantiate(wrapped(device, child))
    with fails("INVALID_HANDLE", "must stay loaded"):
        device.replay(executable)
