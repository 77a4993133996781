"""Stands in for the CUDA driver: "GPU memory" is host memory, and every call is over when it returns.

FAKE_NO_GPU_ON names a host (NCCL_HOSTID) whose driver finds no device.
"""

import ctypes
import os
import time
from types import SimpleNamespace

import numpy as np

CUctx_flags = SimpleNamespace(CU_CTX_SCHED_BLOCKING_SYNC=4)
CUstream_flags = SimpleNamespace(CU_STREAM_NON_BLOCKING=1)
CUresult = SimpleNamespace(CUDA_ERROR_NOT_READY=600)
OK = (0,)
_allocated = {}


def words(address, count):
    return np.frombuffer((ctypes.c_uint32 * count).from_address(address), np.uint32)


def _returns(*values):
    return lambda *_: (0, *values)


def _allocate(size):
    memory = ctypes.create_string_buffer(size)
    _allocated[ctypes.addressof(memory)] = memory
    return 0, ctypes.addressof(memory)


def _free(address):
    del _allocated[address]
    return OK


def _copy(target, source, size, stream):
    ctypes.memmove(target, source, size)
    return OK


def cuInit(flags):
    return (100,) if os.environ.get("FAKE_NO_GPU_ON", 0) == os.environ.get("NCCL_HOSTID", "") else OK


def cuMemsetD32Async(address, value, count, stream):
    words(address, count)[:] = value
    return OK


def cuEventCreate(flags):
    return 0, SimpleNamespace()


def cuEventRecord(event, stream):
    event.time = time.perf_counter()
    return OK


def cuEventElapsedTime(start, end):
    return 0, (end.time - start.time) * 1000


def cuLaunchKernel(*arguments):
    address, count, first, step, phase, floats, wrong = arguments[-2][0]
    pattern = (first + (phase + np.arange(count, dtype=np.uint64)) % 251 * step).astype(np.uint32)
    if floats:
        pattern = pattern.astype(np.float32).view(np.uint32)
    if wrong:
        words(wrong, 1)[0] += (words(address, count) != pattern).sum()
    else:
        words(address, count)[:] = pattern
    return OK


cuMemAlloc = cuMemAllocHost = _allocate
cuMemFree = cuMemFreeHost = _free
cuMemcpyHtoDAsync = cuMemcpyDtoHAsync = _copy
cuDevicePrimaryCtxSetFlags = cuCtxSetCurrent = cuStreamSynchronize = cuEventQuery = _returns()
cuDeviceGet = cuDeviceGetCount = cuDevicePrimaryCtxRetain = cuStreamCreate = _returns(1)
cuModuleLoadData = cuModuleGetFunction = _returns(1)
cuDeviceGetName = _returns(b"Stand-in\0  ")
cuDeviceGetPCIBusId = _returns(b"0000:1B:00.0\0  ")
cuMemGetInfo = _returns(2**30 + 2**29, 2**31)
cuGetErrorString = _returns(b"no CUDA-capable device is detected")
