"""Runs a fragment of PTX through the driver, and makes operands that are the same on every machine."""

import ctypes
import hashlib

import numpy as np

cuda = ctypes.CDLL("libcuda.so.1")
SHARED_BYTES = 32 << 10

# `%p0` to `%p3` point to the arrays, `%t` is the thread, `%block` the block and `%shared` aligned shared memory.
KERNEL = """.version 8.7
.target sm_90a
.address_size 64
.extern .shared .align 1024 .b8 arena[];
.visible .entry form(.param .u64 p0, .param .u64 p1, .param .u64 p2, .param .u64 p3) {directives} {{
.reg .b64 %p<4>, %d<8>; .reg .b32 %r<160>, %t, %block, %shared, %i; .reg .b16 %h<4>; .reg .pred %q<4>;
ld.param.u64 %p0, [p0]; ld.param.u64 %p1, [p1]; ld.param.u64 %p2, [p2]; ld.param.u64 %p3, [p3];
mov.u32 %t, %tid.x; mov.u32 %block, %ctaid.x; mov.u32 %shared, arena;
{body}
ret;
}}
"""


class DriverError(Exception):
    pass


def call(name, *arguments):
    if status := getattr(cuda, name)(*arguments):
        raise DriverError(f"{name} gives {status}")


def made_by(name, *arguments):
    """The handle or address that a call writes through its first argument."""
    handle = ctypes.c_uint64()
    call(name, ctypes.byref(handle), *arguments)
    return handle


def start():
    call("cuInit", 0)
    call("cuCtxSetCurrent", made_by("cuDevicePrimaryCtxRetain", 0))


def upload(array):
    address = made_by("cuMemAlloc_v2", ctypes.c_size_t(array.nbytes))
    call("cuMemcpyHtoD_v2", address, array.tobytes(), ctypes.c_size_t(array.nbytes))
    return address


def download(address, like):
    array = np.empty(like.shape, like.dtype)
    call("cuMemcpyDtoH_v2", ctypes.c_void_p(array.ctypes.data), address, ctypes.c_size_t(array.nbytes))
    return array


def run(body, arguments, *, blocks=1, threads=128, directives=""):
    """Gives what the kernel leaves in the first argument. The others are arrays, addresses or handles."""
    module = made_by("cuModuleLoadData", KERNEL.format(body=body, directives=directives).encode())
    values = [upload(it) if isinstance(it, np.ndarray) else it for it in arguments]
    values += [ctypes.c_uint64()] * (4 - len(values))
    pointers = (ctypes.c_void_p * 4)(*map(ctypes.addressof, values))
    kernel = made_by("cuModuleGetFunction", module, b"form")
    call("cuLaunchKernel", kernel, blocks, 1, 1, threads, 1, 1, SHARED_BYTES, None, pointers, None)
    return download(values[0], arguments[0])


def noise(seed, dtype, *shape):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer(hashlib.shake_128(seed.encode()).digest(size), dtype).reshape(shape).copy()


# The widths of an exponent and of a fraction.
FLOATS = {"e4m3": (4, 3), "e5m2": (5, 2), "f16": (5, 10), "bf16": (8, 7), "tf32": (8, 23), "f32": (8, 23), "f64": (11, 52)}


def numbers(seed, ty, size, spread):
    """`size` bytes of a type. The exponents of floats are near zero, wide apart, least, or any."""
    if ty not in FLOATS or spread == "any":
        return noise(seed, "u1", size)
    exponent, fraction = FLOATS[ty]
    width = (1 + exponent + fraction) // 8
    bits, bias = noise(seed, f"u{width}", size // width), (1 << exponent - 1) - 1
    least, count = {"near": (bias - 1, 3), "wide": (bias - min(bias, 12), min(bias, 12) + 4), "least": (0, 3)}[spread]
    mask = bits.dtype.type((1 << exponent) - 1 << fraction)
    return (bits & ~mask | ((bits & mask) >> fraction) % count + least << fraction).view("u1")


def registers(first, count):
    return "{" + ", ".join(f"%r{first + nth}" for nth in range(count)) + "}"


def each_chunk(label, size, pointer, statements):
    """For each 16 bytes of a block's share of an array: `%d0` is their address there, and `%r0` in shared memory."""
    return f"""mul.lo.u32 %i, %t, 16;
    {label}: mad.lo.u32 %r1, %block, {size}, %i; mad.wide.u32 %d0, %r1, 1, {pointer}; add.u32 %r0, %shared, %i;
    {statements}
    add.u32 %i, %i, 2048; setp.lt.u32 %q0, %i, {size}; @%q0 bra {label};"""


def fill_shared(pointer, size):
    copy = f"ld.global.v4.b32 {registers(4, 4)}, [%d0]; st.shared.v4.b32 [%r0], {registers(4, 4)};"
    return each_chunk("FILL", size, pointer, copy) + "fence.proxy.async; bar.sync 0;"


def dump_shared(pointer, size):
    copy = f"ld.shared.v4.b32 {registers(4, 4)}, [%r0]; st.global.v4.b32 [%d0], {registers(4, 4)};"
    return each_chunk("DUMP", size, pointer, copy)
