"""Choosing a device."""

from __future__ import annotations

from .driver import call, current_device_id, primary_context


class Device:
    def __init__(self, device: int | Device | None = None) -> None:
        self.id = current_device_id() if device is None else int(device)
        self._outer_ids: list[int] = []

    def __int__(self) -> int:
        return self.id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and other.id == self.id

    def __hash__(self) -> int:
        return self.id

    def __repr__(self) -> str:
        return f"<CUDA Device {self.id}>"

    def __enter__(self) -> Device:
        self._outer_ids.append(current_device_id())
        return self.use()

    def __exit__(self, *exception: object) -> None:
        Device(self._outer_ids.pop()).use()

    def use(self) -> Device:
        call("cuCtxSetCurrent", primary_context(self.id))
        return self

    def synchronize(self) -> None:
        with self:
            call("cuCtxSynchronize")
