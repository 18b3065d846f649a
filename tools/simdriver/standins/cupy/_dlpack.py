"""DLPack capsules for device memory."""

import ctypes
from typing import Any

import numpy as np

CUDA_DEVICE_TYPE = 2

# Where DLTensor's `device` is in each kind of capsule: after `data`, and in the versioned kind after a header too.
_DEVICE_OFFSETS = {b"dltensor": 8, b"dltensor_versioned": 40}

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def capsule(layout: np.ndarray, device_id: int, max_version: tuple[int, int] | None) -> Any:
    """NumPy's capsule, with its deleter and its reference to the memory, changed to name a CUDA device."""
    versioned = max_version is not None and np.lib.NumpyVersion(np.__version__) >= "2.1.0"
    result = layout.__dlpack__(max_version=max_version) if versioned else layout.__dlpack__()
    name = _capsule_name(result)
    device = (ctypes.c_int32 * 2).from_address(_capsule_pointer(result, name) + _DEVICE_OFFSETS[name])
    device[0], device[1] = CUDA_DEVICE_TYPE, device_id
    return result
