"""Copies, queued on the current stream.

A layout is a NumPy array whose address is a device's. NumPy does the arithmetic of views on it, and must never read it.
"""

import functools
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from graphrt.toolchain.nvrtc import compile_cubin

from .cuda import MemoryPointer, alloc, get_current_stream
from .cuda.driver import call, current_device_id

_BLOCK = 64


def layout(
    memory: MemoryPointer, shape: tuple[int, ...], dtype: np.dtype, strides: tuple[int, ...] | None
) -> np.ndarray:
    """It keeps the memory alive."""
    interface = {
        "version": 3,
        "data": (memory.ptr or 1, False),  # NumPy takes a null address to mean that there is none.
        "shape": shape,
        "strides": strides,
        "typestr": f"|V{dtype.itemsize}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, memory=memory)).view(dtype)


def upload(host: np.ndarray) -> np.ndarray:
    """The layout of a C-ordered copy of `host` on the device."""
    target = layout(alloc(host.nbytes), host.shape, host.dtype, None)
    copy_from_host(target, host)
    return target


def copy_from_host(target: np.ndarray, host: np.ndarray) -> None:
    """Broadcasts `host`, which has the target's dtype."""
    if target.flags.c_contiguous:
        dense = np.ascontiguousarray(np.broadcast_to(host, target.shape))
        if dense.nbytes:
            call("cuMemcpyHtoDAsync", target.ctypes.data, dense.ctypes.data, dense.nbytes, get_current_stream().ptr)
    else:
        copy_on_device(target, upload(host))


def copy_to_host(source: np.ndarray) -> np.ndarray:
    """Waits for the current stream."""
    host = np.empty(source.shape, source.dtype)
    if not source.flags.c_contiguous:
        source = _dense_copy(source)
    if host.nbytes:
        call("cuMemcpyDtoHAsync", host.ctypes.data, source.ctypes.data, host.nbytes, get_current_stream().ptr)
    return host


def copy_on_device(target: np.ndarray, source: np.ndarray) -> None:
    """Broadcasts `source`, which has the target's dtype."""
    if np.may_share_memory(target, source):
        source = _dense_copy(source)
    source = np.broadcast_to(source, target.shape)
    stream = get_current_stream().ptr
    if target.size == 0:
        return
    if target.flags.c_contiguous and source.flags.c_contiguous:
        call("cuMemcpyDtoDAsync", target.ctypes.data, source.ctypes.data, target.nbytes, stream)
        return
    table = upload(np.array([target.shape, target.strides, source.strides], np.int64))
    addresses = [target.ctypes.data, source.ctypes.data, table.ctypes.data]
    values = np.array([*addresses, target.ndim, target.size, target.itemsize], np.int64)
    arguments = values.ctypes.data + values.itemsize * np.arange(len(values))
    grid = -(-target.size // _BLOCK)
    call("cuLaunchKernel", _kernel(current_device_id()), grid, 1, 1, _BLOCK, 1, 1, 0, stream, arguments.ctypes.data, 0)


def _dense_copy(source: np.ndarray) -> np.ndarray:
    dense = layout(alloc(source.nbytes), source.shape, source.dtype, None)
    copy_on_device(dense, source)
    return dense


@functools.cache
def _kernel(device_id: int) -> Any:
    cubin = compile_cubin(Path(__file__).with_name("strided_copy.cu").read_text(), "sm_90").binary
    return call("cuModuleGetFunction", call("cuModuleLoadData", cubin), b"cupy_strided_copy")
