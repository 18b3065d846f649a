"""Device memory, and the allocators that arrays take it from."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator

from .device import Device
from .driver import CUDADriverError, api, call, current_device_id, primary_context
from .stream import _BaseStream, get_current_stream

_POOL_UNIT = 512


class OutOfMemoryError(MemoryError):
    pass


class BaseMemory:
    def __init__(self, ptr: int, size: int, device_id: int) -> None:
        self.ptr, self.size, self.device_id = ptr, size, device_id


class Memory(BaseMemory):
    def __init__(self, size: int) -> None:
        device_id = current_device_id()
        super().__init__(int(call("cuMemAlloc", size)) if size else 0, size, device_id)
        weakref.finalize(self, _free, self.ptr, device_id)


def _free(ptr: int, device_id: int) -> None:
    api.cuCtxPushCurrent(primary_context(device_id))
    api.cuMemFree(ptr)
    api.cuCtxPopCurrent()


class UnownedMemory(BaseMemory):
    def __init__(self, ptr: int, size: int, owner: object, device_id: int = -1) -> None:
        if device_id < 0:
            device_id = current_device_id()
            if ptr:
                attribute = api.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
                device_id = int(call("cuPointerGetAttribute", attribute, ptr))
        super().__init__(ptr, size, device_id)
        self._owner = owner


class MemoryPointer:
    def __init__(self, mem: BaseMemory, offset: int) -> None:
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id

    def __int__(self) -> int:
        return self.ptr

    def __add__(self, offset: int) -> MemoryPointer:
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)

    @property
    def device(self) -> Device:
        return Device(self.device_id)


def malloc_async(size: int) -> MemoryPointer:
    """Stream-ordered memory, which is freed on the stream that it was taken on."""
    stream = get_current_stream()
    memory = BaseMemory(int(call("cuMemAllocAsync", size, stream.ptr)) if size else 0, size, current_device_id())
    weakref.finalize(memory, _free_async, memory.ptr, memory.device_id, stream)
    return MemoryPointer(memory, 0)


def _free_async(ptr: int, device_id: int, stream: _BaseStream) -> None:
    api.cuCtxPushCurrent(primary_context(device_id))
    api.cuMemFreeAsync(ptr, stream.ptr)
    api.cuCtxPopCurrent()


class MemoryPool:
    """A block goes back to the stream that it was taken on, and is reused at once, without waiting for its readers."""

    def __init__(self) -> None:
        self._free_blocks: defaultdict[tuple[int, int, int], list[Memory]] = defaultdict(list)
        self._lent: weakref.WeakSet[BaseMemory] = weakref.WeakSet()

    def malloc(self, size: int) -> MemoryPointer:
        size = -(-size // _POOL_UNIT) * _POOL_UNIT
        free = self._free_blocks[current_device_id(), get_current_stream().ptr, size]
        try:
            block = free.pop()
        except IndexError:
            block = self._allocate(size)
        loan = BaseMemory(block.ptr, size, block.device_id)
        self._lent.add(loan)
        weakref.finalize(loan, free.append, block)
        return MemoryPointer(loan, 0)

    def free_all_blocks(self) -> None:
        for blocks in list(self._free_blocks.values()):
            blocks.clear()

    def used_bytes(self) -> int:
        return sum(loan.size for loan in self._lent)

    def free_bytes(self) -> int:
        return sum(size * len(blocks) for (_, _, size), blocks in list(self._free_blocks.items()))

    def total_bytes(self) -> int:
        return self.used_bytes() + self.free_bytes()

    def _allocate(self, size: int) -> Memory:
        try:
            return Memory(size)
        except CUDADriverError as error:
            if error.status != api.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
                raise
            if not self.free_bytes():
                raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes") from error
        self.free_all_blocks()
        return self._allocate(size)


_default_pool = MemoryPool()


def get_default_memory_pool() -> MemoryPool:
    return _default_pool


class _Current(threading.local):
    allocator: Callable[[int], MemoryPointer] | None = None


_current = _Current()


def get_allocator() -> Callable[[int], MemoryPointer]:
    return _current.allocator or _default_pool.malloc


@contextlib.contextmanager
def using_allocator(allocator: Callable[[int], MemoryPointer] | None = None) -> Iterator[None]:
    """For this thread only. None stands for no pool at all."""
    outer = _current.allocator
    _current.allocator = allocator or (lambda size: MemoryPointer(Memory(size), 0))
    try:
        yield
    finally:
        _current.allocator = outer


def alloc(size: int) -> MemoryPointer:
    return get_allocator()(size)
