"""Passes tensors of PyTorch, CuPy and JAX through greenroom and back. It needs a GPU.

Usage: call.py target/release/examples/libwith_python.so
"""

import atexit
import ctypes
import os
import sys
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import cupy
import jax
import numpy as np
import torch

LEGACY, VERSIONED = b"dltensor", b"dltensor_versioned"
USED = {LEGACY: b"used_dltensor", VERSIONED: b"used_dltensor_versioned"}
ON_THE_FIRST_GPU = (2, 0)

capsules = ctypes.pythonapi
capsules.PyCapsule_GetName.restype = ctypes.c_char_p
capsules.PyCapsule_GetPointer.restype = ctypes.c_void_p
capsules.PyCapsule_New.restype = ctypes.py_object
library = ctypes.CDLL(sys.argv[1])
library.triple_and_add_one.restype = ctypes.c_void_p
atexit.register(library.finish)
stream = torch.cuda.Stream()


class Result:
    """greenroom's answer for a tensor, in the form of DLPack that the tensor came in."""

    def __init__(self, tensor: Any, **version: Any) -> None:
        capsule = ctypes.py_object(tensor.__dlpack__(stream=stream.cuda_stream, **version))
        self.name = LEGACY if capsules.PyCapsule_GetName(capsule) == LEGACY else VERSIONED
        given = ctypes.c_void_p(capsules.PyCapsule_GetPointer(capsule, self.name))
        capsules.PyCapsule_SetName(capsule, USED[self.name])
        self.pointer = library.triple_and_add_one(given, self.name == LEGACY, ctypes.c_uint64(stream.cuda_stream))
        if not self.pointer:
            sys.exit("greenroom refused the tensor")

    def __dlpack_device__(self) -> tuple[int, int]:
        return ON_THE_FIRST_GPU

    def __dlpack__(self, **_: Any) -> Any:
        return capsules.PyCapsule_New(ctypes.c_void_p(self.pointer), self.name, None)


def check(name: str, result: Result, theirs: Any, source: Any) -> None:
    np.testing.assert_array_equal(theirs, 3 * source + 1)
    print(f"{name}, as {result.name.decode()}: as expected")


values = np.arange(1 << 20, dtype=np.int32).reshape(256, 4096)
for version in ({}, {"max_version": (1, 0)}):
    result = Result(torch.from_numpy(values).cuda() + 5, **version)
    check("PyTorch", result, torch.from_dlpack(result).cpu().numpy(), values + 5)
    result = Result(torch.from_numpy(values).cuda().T, **version)
    check("PyTorch, transposed", result, torch.from_dlpack(result).cpu().numpy(), values.T)
    result = Result(cupy.asarray(values) + 5, **version)
    check("CuPy", result, cupy.from_dlpack(result).get(), values + 5)
result = Result(jax.numpy.asarray(values) + 5)
check("JAX", result, np.asarray(jax.dlpack.from_dlpack(result)), values + 5)
