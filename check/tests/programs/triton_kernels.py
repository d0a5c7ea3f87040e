"""Triton's products, attention and layer norm for sm_90, with and without tensor descriptors, against NumPy.

It calls the driver itself, so that it needs no PyTorch, and runs alike on a GPU and under `greenroom check`.
"""

import ctypes
import sys

import numpy as np
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

cuda = ctypes.CDLL("libcuda.so.1")
random = np.random.default_rng(0)
TYPES = {"float16": ("fp16", 6), "float32": ("fp32", 7), "int8": ("i8", 0), "int32": ("i32", 3)}


def call(name, *arguments):
    status = getattr(cuda, name)(*arguments)
    assert status == 0, f"{name} gave {status}"


def allocate(size):
    address = ctypes.c_uint64()
    call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(size))
    return address


class Tiled:
    """An array that is passed as a tensor descriptor."""

    def __init__(self, array, *tile):
        self.array, self.tile = array, tile

    def parameters(self, address, layout):
        array, room = self.array, ctypes.create_string_buffer(256)
        encoded = (ctypes.c_char * 128).from_buffer(room, -ctypes.addressof(room) % 128)
        sizes, strides = (ctypes.c_uint64 * 2)(*array.shape[::-1]), (ctypes.c_uint64 * 1)(array.strides[0])
        box, steps = (ctypes.c_uint32 * 2)(*layout["block_size"][::-1]), (ctypes.c_uint32 * 2)(1, 1)
        element = TYPES[array.dtype.name][1]
        call("cuTensorMapEncodeTiled", encoded, element, 2, address, sizes, strides, box, steps, 0, layout["swizzle"], 2, 0)
        return [encoded, *map(ctypes.c_int32, array.shape), ctypes.c_int64(array.shape[1]), ctypes.c_int64(1)]


def launch(function, grid, arguments, options, **constants):
    """Runs a kernel, and updates its arrays."""

    def type_of(it):
        if isinstance(it, Tiled):
            return f"tensordesc<{TYPES[it.array.dtype.name][0]}{list(it.tile)}>"
        return "*" + TYPES[it.dtype.name][0] if isinstance(it, np.ndarray) else "i32"

    signature = dict(zip(function.arg_names, map(type_of, arguments), strict=False))
    aligned = [n for n, it in enumerate(arguments) if isinstance(it, np.ndarray) or (isinstance(it, int) and it % 16 == 0)]
    hints = {(n,): [["tt.divisibility", 16]] for n in aligned}
    source = triton.compiler.ASTSource(function, signature | dict.fromkeys(constants, "constexpr"), constants, hints)
    kernel = triton.compile(source, target=GPUTarget("cuda", 90, 32), options=options)
    about, module, entry = kernel.metadata, ctypes.c_void_p(), ctypes.c_void_p()
    call("cuModuleLoadData", ctypes.byref(module), kernel.asm["ptx"].encode())
    call("cuModuleGetFunction", ctypes.byref(entry), module, about.name.encode())
    call("cuFuncSetAttribute", entry, 8, about.shared)

    parameters, copies, layouts = [], [], iter(about.tensordesc_meta or [])
    for it in arguments:
        if isinstance(it, int):
            parameters.append(ctypes.c_int32(it))
            continue
        array = it.array if isinstance(it, Tiled) else it
        address, host, size = allocate(array.nbytes), ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(array.nbytes)
        call("cuMemcpyHtoD_v2", address, host, size)
        copies.append((host, address, size))
        parameters += it.parameters(address, next(layouts)) if isinstance(it, Tiled) else [address]
    grid = (grid[0] * about.num_ctas, *grid[1:], 1, 1)[:3]
    parameters += [allocate(256 + grid[0] * grid[1] * about.global_scratch_size), ctypes.c_uint64()]
    pointers = (ctypes.c_void_p * len(parameters))(*map(ctypes.addressof, parameters))
    call("cuLaunchKernel", entry, *grid, 32 * about.num_warps, 1, 1, about.shared, None, pointers, None)
    for copy in copies:
        call("cuMemcpyDtoH_v2", *copy)


@triton.jit
def product(a, b, c, m, n, k, TM: tl.constexpr, TN: tl.constexpr, TK: tl.constexpr, SUM: tl.constexpr):
    rows, columns = tl.program_id(0) * TM + tl.arange(0, TM), tl.program_id(1) * TN + tl.arange(0, TN)
    total = tl.zeros((TM, TN), SUM)
    for start in range(0, k, TK):
        depths = start + tl.arange(0, TK)
        left = tl.load(a + rows[:, None] * k + depths[None, :], (rows[:, None] < m) & (depths[None, :] < k), 0)
        right = tl.load(b + depths[:, None] * n + columns[None, :], (depths[:, None] < k) & (columns[None, :] < n), 0)
        total = tl.dot(left, right, total, out_dtype=SUM)
    tl.store(c + rows[:, None] * n + columns[None, :], total, (rows[:, None] < m) & (columns[None, :] < n))


@triton.jit
def tiled_product(a, b, c, m, n, k, TM: tl.constexpr, TN: tl.constexpr, TK: tl.constexpr, SPLIT: tl.constexpr):
    across = tl.cdiv(n, TN)
    for tile in tl.range(tl.program_id(0), tl.cdiv(m, TM) * across, tl.num_programs(0)):
        row, column = tile // across * TM, tile % across * TN
        total = tl.zeros((TM, TN), tl.float32)
        for start in tl.range(0, k, TK, warp_specialize=SPLIT):
            total = tl.dot(a.load([row, start]), b.load([start, column]), total)
        c.store([row, column], total)


@triton.jit
def product_that_describes(a, b, c, m, n, k, TM: tl.constexpr, TN: tl.constexpr, TK: tl.constexpr, SPLIT: tl.constexpr):
    left = tl.make_tensor_descriptor(a, [m, k], [k, 1], [TM, TK])
    right = tl.make_tensor_descriptor(b, [k, n], [n, 1], [TK, TN])
    tiled_product(left, right, tl.make_tensor_descriptor(c, [m, n], [n, 1], [TM, TN]), m, n, k, TM, TN, TK, SPLIT)


@triton.jit
def rows_of(x, first, COUNT: tl.constexpr, WIDTH: tl.constexpr, TILED: tl.constexpr):
    if TILED:
        rows = x.load([first, 0])
    else:
        rows = tl.load(x + (first + tl.arange(0, COUNT))[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :])
    return rows


@triton.jit
def attention(q, k, v, out, TM: tl.constexpr, TN: tl.constexpr, WIDTH: tl.constexpr, TILED: tl.constexpr):
    first = tl.program_id(0) * TM
    queries, rows = rows_of(q, first, TM, WIDTH, TILED), first + tl.arange(0, TM)
    peak, mass = tl.full((TM,), -float("inf"), tl.float32), tl.zeros((TM,), tl.float32)
    total = tl.zeros((TM, WIDTH), tl.float32)
    for start in range(0, first + TM, TN):
        scores = tl.dot(queries, rows_of(k, start, TN, WIDTH, TILED).T) * WIDTH**-0.5
        scores = tl.where(rows[:, None] >= start + tl.arange(0, TN)[None, :], scores, -1e6)
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights, fade = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        total = tl.dot(weights.to(tl.float16), rows_of(v, start, TN, WIDTH, TILED), total * fade[:, None])
        peak, mass = higher, mass * fade + tl.sum(weights, 1)
    tl.store(out + rows[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :], total / mass[:, None])


@triton.jit
def layer_norm(x, out, COUNT: tl.constexpr, WIDTH: tl.constexpr, TILED: tl.constexpr):
    first = tl.program_id(0) * COUNT
    rows = rows_of(x, first, COUNT, WIDTH, TILED).to(tl.float32)
    rows -= tl.sum(rows, 1)[:, None] / WIDTH
    rows *= tl.rsqrt(tl.sum(rows * rows, 1)[:, None] / WIDTH + 1e-5)
    if TILED:
        out.store([first, 0], rows)
    else:
        tl.store(out + (first + tl.arange(0, COUNT))[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :], rows)


def products():
    m, n, k = 208, 272, 336
    cases = [("float16", 64, 64, 32, 4, 3, 1), ("float16", 128, 256, 64, 8, 2, 1), ("float16", 128, 128, 64, 4, 3, 1), ("float16", 128, 128, 64, 4, 4, 2)]
    cases += [("float32", 128, 64, 32, 4, 2, 1), ("int8", 128, 128, 64, 4, 3, 1), ("float16", 32, 32, 16, 2, 1, 1)]
    for ty, tm, tn, tk, warps, stages, blocks in cases:
        # Small integers make every product exact.
        a, b = (random.integers(-4, 5, shape).astype(ty) for shape in [(m, k), (k, n)])
        options, tiles = {"num_warps": warps, "num_stages": stages, "num_ctas": blocks}, {"TM": tm, "TN": tn, "TK": tk}
        name, exact = f"{ty} product in {tm}x{tn}x{tk}", a.astype("float64") @ b
        c, sums = (np.zeros((m, n), "int32"), tl.int32) if ty == "int8" else (np.zeros((m, n), "float32"), tl.float32)
        launch(product, (triton.cdiv(m, tm), triton.cdiv(n, tn)), [a, b, c, m, n, k], options, **tiles, SUM=sums)
        yield name, c, exact, 0
        if ty == "int8":
            continue
        if ty == "float16":
            c16 = np.zeros((m, n), ty)
            launch(product, (triton.cdiv(m, tm), triton.cdiv(n, tn)), [a, b, c16, m, n, k], options, **tiles, SUM=tl.float16)
            yield f"{name}, summed in halves", c16, exact, 0
        c[:] = 0
        arrays = [Tiled(a, tm, tk), Tiled(b, tk, tn), Tiled(c, tm, tn)]
        launch(tiled_product, (4,), [*arrays, m, n, k], options, **tiles, SPLIT=False)
        yield f"{name} with descriptors", c, exact, 0
        for split in [False, True][: 1 + ((tn, warps, blocks) == (128, 4, 1))]:
            c[:] = 0
            launch(product_that_describes, (4,), [a, b, c, m, n, k], options, **tiles, SPLIT=split)
            yield f"{name} with its own descriptors{', specialised' * split}", c, exact, 0


def layers():
    for tiled, width, tm, warps in [(False, 64, 64, 4), (True, 64, 64, 4), (False, 128, 128, 8), (True, 128, 128, 8)]:
        q, k, v = random.standard_normal((3, 256, width)).astype("float16")
        out, name = np.zeros(q.shape, "float32"), f"of width {width}{' with descriptors' * tiled}"
        arrays = [Tiled(q, tm, width), Tiled(k, 64, width), Tiled(v, 64, width)] if tiled else [q, k, v]
        launch(attention, (256 // tm,), [*arrays, out], {"num_warps": warps}, TM=tm, TN=64, WIDTH=width, TILED=tiled)
        weights = np.tril(np.exp(q.astype("float64") @ k.T / width**0.5))
        yield f"attention {name}", out, weights @ v / weights.sum(1, keepdims=True), 2e-3

        arrays = [Tiled(q, 8, width), Tiled(out, 8, width)] if tiled else [q, out]
        launch(layer_norm, (32,), arrays, {"num_warps": warps}, COUNT=8, WIDTH=width, TILED=tiled)
        centred = q - q.mean(1, "float64", keepdims=True)
        yield f"layer norm {name}", out, centred / np.sqrt(centred.var(1, keepdims=True) + 1e-5), 1e-5


def main():
    context, wrong = ctypes.c_void_p(), 0
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    for cases in [products, layers]:
        for name, result, expected, tolerance in cases():
            error = np.abs(result - expected).max()
            wrong += not error <= tolerance
            print(f"{name}: off by {error:.2g}", flush=True)
    sys.exit(3 if wrong else 0)


if __name__ == "__main__":
    main()
