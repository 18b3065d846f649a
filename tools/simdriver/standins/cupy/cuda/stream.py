"""Streams, events, and each thread's current stream."""

from __future__ import annotations

import ctypes
import itertools
import threading
import weakref
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from .driver import api, call, current_device_id, is_done

_PER_THREAD_STREAM = 2
_ANY_DEVICE = -1

_SomeStream = TypeVar("_SomeStream", bound="_BaseStream")


class _Current(threading.local):
    def __init__(self) -> None:
        self.stacks: dict[int, list[_BaseStream]] = {}

    def stack(self, device_id: int) -> list[_BaseStream]:
        return self.stacks.setdefault(current_device_id() if device_id == _ANY_DEVICE else device_id, [Stream.null])


_current = _Current()


def get_current_stream(device_id: int = _ANY_DEVICE) -> _BaseStream:
    return _current.stack(device_id)[-1]


class Event:
    def __init__(self, block: bool = False, disable_timing: bool = False) -> None:
        current_device_id()
        flags = api.CUevent_flags
        chosen = block * flags.CU_EVENT_BLOCKING_SYNC | disable_timing * flags.CU_EVENT_DISABLE_TIMING
        self.ptr = int(call("cuEventCreate", chosen))
        weakref.finalize(self, api.cuEventDestroy, self.ptr)

    @property
    def done(self) -> bool:
        return is_done("cuEventQuery", self.ptr)

    def record(self, stream: _BaseStream | None = None) -> None:
        (stream or get_current_stream()).record(self)

    def synchronize(self) -> None:
        call("cuEventSynchronize", self.ptr)


def get_elapsed_time(start_event: Event, end_event: Event) -> float:
    return float(call("cuEventElapsedTime", start_event.ptr, end_event.ptr))


_host_calls: dict[int, tuple[Callable[[Any], object], Any]] = {}
_host_call_keys = itertools.count(1)


@ctypes.CFUNCTYPE(None, ctypes.c_void_p)
def _run_host_call(key: int) -> None:
    callback, argument = _host_calls.pop(key)
    callback(argument)


class _BaseStream:
    def __init__(self, ptr: int, device_id: int) -> None:
        self.ptr, self.device_id = ptr, device_id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BaseStream) and other.ptr == self.ptr

    def __hash__(self) -> int:
        return self.ptr

    def __enter__(self: _SomeStream) -> _SomeStream:
        _current.stack(self.device_id).append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _current.stack(self.device_id).pop()

    def use(self: _SomeStream) -> _SomeStream:
        _current.stack(self.device_id)[-1] = self
        return self

    @property
    def done(self) -> bool:
        return is_done("cuStreamQuery", self._handle())

    def synchronize(self) -> None:
        call("cuStreamSynchronize", self._handle())

    def record(self, event: Event | None = None) -> Event:
        event = event or Event(disable_timing=True)
        call("cuEventRecord", event.ptr, self._handle())
        return event

    def wait_event(self, event: Event) -> None:
        call("cuStreamWaitEvent", self._handle(), event.ptr, 0)

    def is_capturing(self) -> bool:
        status = call("cuStreamIsCapturing", self._handle())
        if status == api.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_INVALIDATED:
            raise RuntimeError("the stream capture has been invalidated")
        return bool(status == api.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_ACTIVE)

    def launch_host_func(self, callback: Callable[[Any], object], arg: Any) -> None:
        """The callback is released when it has run, so a graph that captured it can be launched only once."""
        key = next(_host_call_keys)
        _host_calls[key] = callback, arg
        function = api.CUhostFn(ctypes.cast(_run_host_call, ctypes.c_void_p).value)
        call("cuLaunchHostFunc", self._handle(), function, key)

    def _handle(self) -> int:
        current_device_id()  # A default stream needs a context.
        return self.ptr


class Stream(_BaseStream):
    null: ClassVar[Stream]
    ptds: ClassVar[Stream]

    def __init__(self, null: bool = False, non_blocking: bool = False, ptds: bool = False) -> None:
        self.is_non_blocking = non_blocking and not (null or ptds)
        if null or ptds:
            super().__init__(0 if null else _PER_THREAD_STREAM, _ANY_DEVICE)
        else:
            device_id = current_device_id()
            super().__init__(int(call("cuStreamCreate", int(non_blocking))), device_id)
            weakref.finalize(self, api.cuStreamDestroy, self.ptr)


class ExternalStream(_BaseStream):
    def __init__(self, ptr: int, device_id: int = _ANY_DEVICE) -> None:
        super().__init__(ptr, device_id)


Stream.null = Stream(null=True)
Stream.ptds = Stream(ptds=True)
