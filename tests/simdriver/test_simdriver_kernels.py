"""Bugs planted in kernels and launches are caught, and the same code without them passes."""

import numpy as np
import pytest
from simdriver_harness import Device, control, cu, fails, ok

from graphrt.toolchain import nvrtc, units

ATTRIBUTE = cu.CUfunction_attribute


@pytest.fixture
def device():
    with Device() as device:
        yield device


@pytest.mark.parametrize("planted", [0, 1])
def test_missing_barrier(device, planted):
    out = device.empty(256)
    device.run("reverse", out, planted, block=256)
    assert np.array_equal(out.get(), np.arange(256)[::-1]) != planted


@pytest.mark.parametrize(
    ("kernel", "explanation"), [("split_barrier", "different barriers"), ("partial_shuffle", "waits somewhere else")]
)
def test_divergent_collectives(device, kernel, explanation):
    device.run(kernel, device.empty(1), 0, block=64)
    with fails("LAUNCH_FAILED", f"{kernel}.*{explanation}"):
        device.run(kernel, device.empty(1), 1, block=64)


@pytest.mark.parametrize(("length", "index"), [(64, 64), (10, 10), (11, 11), (10, 63), (10, -1), (1024, -1), (10, 999)])
def test_write_out_of_bounds(device, length, index):
    values = device.array(np.zeros(length), np.float32)
    device.run("add_at", values, np.int64(length - 1))
    with fails("ILLEGAL_ADDRESS", rf"add_at.*at offset -?\d+ of the {4 * length}-byte device"):
        device.run("add_at", values, np.int64(index))


def test_use_after_free(device):
    pointer = ok(cu.cuMemAlloc(4))
    device.launch("store", np.uint64(int(pointer)), 1)
    ok(cu.cuMemFree(pointer))  # This waits for the kernel.
    device.empty(1)
    with fails("INVALID_VALUE", "has been freed"):
        ok(cu.cuMemFree(pointer))
    with fails("ILLEGAL_ADDRESS", "store.*has been freed"):
        device.run("store", np.uint64(int(pointer)), 1)


@pytest.mark.parametrize("offsets", [(1, 0), (0, 2)], ids=["store", "load"])
def test_misaligned_vector_access(device, offsets):
    out, values = device.empty(8, np.float32), device.array(np.arange(8), np.float32)
    device.run("copy_pack", out, values, 0, 4)
    assert out.get()[:4].tolist() == [4, 5, 6, 7]
    with fails("MISALIGNED_ADDRESS", "copy_pack.*16-byte alignment"):
        device.run("copy_pack", out, values, *offsets)


def test_misaligned_pointer_that_is_never_used(device):
    values = device.array(np.arange(8), np.float32)
    out = device.empty(2, np.float32)
    device.run("first_if_aligned", out, values, 4)
    device.run("first_if_aligned", np.uint64(out.pointer + 4), values, 1)
    assert out.get().tolist() == [4, -1]


def test_misaligned_scalar_access(device):
    with fails("MISALIGNED_ADDRESS", "4-byte alignment at offset 2"):
        device.run("store", np.uint64(device.empty(2).pointer + 2), 1)


def test_shared_memory_is_bounded(device):
    with fails("ILLEGAL_ADDRESS", "outside an array"):
        device.run("shared_at", device.empty(1), 8, 0)
    control.clear_fault()
    out = device.empty(64)
    device.run("rotate_dynamic", out, block=64, shared=256)
    np.testing.assert_array_equal(out.get(), np.roll(np.arange(64), -1))
    with fails("ILLEGAL_ADDRESS", "dynamic shared memory"):
        device.run("rotate_dynamic", out, block=64, shared=240)


def test_fresh_memory_is_poisoned(device):
    assert np.isnan(device.empty(100, np.float32).get()).all()
    assert np.isnan(device.empty(100, np.float64).get()).all()
    out = device.array([0, 0], np.float32)
    device.run("shared_at", out, 0, 0, grid=2)  # Each block reads what only the other writes.
    assert np.isnan(out.get()).all()


def test_a_fault_is_sticky_until_cleared(device):
    value = device.array(6)
    with fails("LAUNCH_FAILED", "division"):
        device.run("divide", value, 0)
    assert cu.cuMemAlloc(4)[0] == cu.CUresult.CUDA_ERROR_LAUNCH_FAILED
    control.clear_fault()
    device.run("divide", value, 2)
    assert value.get() == 3


def test_order_is_shuffled_by_the_seed(device):
    def order(seed):
        log = device.array(np.zeros(1 + 7 * 40))
        control.reseed(seed)
        device.run("log_order", log, grid=7, block=40)
        return log.get()[1:].tolist()

    assert order(1) == order(1) != order(2)
    assert sorted(order(1)) == list(range(7 * 40))
    assert len({order(seed)[0] // 40 for seed in range(10)}) > 1


def test_parameters_come_from_the_cubin(device):
    large = np.zeros((), [("scale", "f8"), ("values", "i4", 2000)])
    large["scale"], large["values"][-1] = 0.5, 100
    out = device.empty((), float)
    device.run("mixed_parameters", np.int8(-3), out, large, np.int16(1000))
    assert out.get() == 1047
    function = device.function("mixed_parameters")
    assert [ok(cu.cuFuncGetParamInfo(function, i)) for i in range(4)] == [[0, 1], [8, 8], [16, 8008], [8024, 2]]
    with fails("INVALID_VALUE", "takes 2 arguments, and was given 1"):
        device.launch("store", out)


def test_resources_come_from_the_cubin(device):
    function = device.function("reverse")
    assert ok(cu.cuFuncGetAttribute(ATTRIBUTE.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function)) == 1024
    assert ok(cu.cuFuncGetAttribute(ATTRIBUTE.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function)) == 256
    assert 4 < ok(cu.cuFuncGetAttribute(ATTRIBUTE.CU_FUNC_ATTRIBUTE_NUM_REGS, function)) < 32


@pytest.mark.parametrize(
    ("options", "explanation"),
    [
        ({"grid": 0}, "grid"),
        ({"grid": (1, 65536)}, "grid"),
        ({"block": (1, 1, 65)}, "block"),
        ({"block": (64, 32)}, "block"),
        ({"block": 257}, "__launch_bounds__"),
        ({"shared": 48 * 1024}, "dynamic shared memory"),
    ],
)
def test_launch_limits(device, options, explanation):
    with fails("INVALID_VALUE", explanation):
        device.launch("reverse", device.empty(256), 0, **options)


def test_opting_in_to_more_shared_memory(device):
    function, attribute = device.function("rotate_dynamic"), ATTRIBUTE.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    with fails("INVALID_VALUE", "do not fit"):
        ok(cu.cuFuncSetAttribute(function, attribute, 228 * 1024))
    ok(cu.cuFuncSetAttribute(function, attribute, 227 * 1024))
    device.run("rotate_dynamic", device.empty(1), shared=227 * 1024)


def test_images_that_cannot_be_loaded(device, monkeypatch, tmp_path):
    source = 'extern "C" __global__ void nothing() {}'
    with fails("INVALID_IMAGE", "not a cubin"):
        ok(cu.cuModuleLoadData(b".version 8.0"))
    with fails("NO_BINARY_FOR_GPU", "sm_80"):
        ok(cu.cuModuleLoadData(nvrtc.compile_cubin(source, "sm_80").binary))
    image = nvrtc.compile_cubin(source, "sm_90").binary
    monkeypatch.setenv("GRAPHRT_CACHE_DIR", str(tmp_path))
    with fails("FILE_NOT_FOUND", "not in the kernel cache"):
        ok(cu.cuModuleLoadData(image))


def test_shared_memory_in_headers_with_an_unwritable_cache(device, monkeypatch, tmp_path):
    (tmp_path / "inner.h").write_text(
        "#pragma once\n__device__ int swap(int x) { extern __shared__ int s[]; __shared__ alignas(8) int t[2];\n"
        "s[threadIdx.x] = t[threadIdx.x] = x; __syncthreads(); return s[1 - threadIdx.x] + t[1 - threadIdx.x]; }"
    )
    (tmp_path / "outer.h").write_text('#pragma once\n#include "inner.h"\n')
    source = f'#include "{tmp_path}/outer.h"\n#include "{tmp_path}/inner.h"\n'
    source += 'extern "C" __global__ void k(int* out) { out[threadIdx.x] = swap(threadIdx.x + 1); }'
    monkeypatch.setenv("GRAPHRT_CACHE_DIR", str(tmp_path / "inner.h" / "not a folder"))
    cubin = nvrtc.compile_cubin(units.gather(source, (), tmp_path), "sm_90").binary
    device.module = device.own(cu.cuModuleLoadData(cubin), cu.cuModuleUnload)
    out = device.empty(2)
    device.run("k", out, block=2, shared=8)
    assert out.get().tolist() == [4, 2]
