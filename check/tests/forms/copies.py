"""Bulk and tensor copies, their reductions, and what the blocks of a cluster do to each other's shared memory."""

import ctypes
from itertools import product

import numpy as np
from driver import (
    call,
    download,
    dump_shared,
    fill_shared,
    numbers,
    registers,
    run,
    upload,
)

SIZE = 8 << 10
BARRIER = f"[%shared+{SIZE}]"
# In the driver's order, each with its width.
ELEMENTS = {"u8": 1, "u16": 2, "u32": 4, "s32": 4, "u64": 8, "s64": 8, "f16": 2, "f32": 4, "f64": 8, "bf16": 2, "f32ftz": 4, "tf32": 4, "tf32ftz": 4}
INITIALISE = f"""setp.eq.u32 %q1, %t, 0; @%q1 mbarrier.init.shared.b64 {BARRIER}, 1;
fence.mbarrier_init.release.cluster; fence.proxy.async; bar.sync 0;"""
MEET = "barrier.cluster.arrive; barrier.cluster.wait;"
STORED = "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"


def arrival(size):
    """Traps if other than `size` bytes come, where a plain wait would hold the GPU."""
    return f"""@%q1 mbarrier.arrive.expect_tx.shared.b64 _, {BARRIER}, {size}; mov.u32 %i, 0;
    WAIT: add.u32 %i, %i, 1; setp.gt.u32 %q2, %i, 200000; @%q2 trap;
    mbarrier.test_wait.parity.acquire.cluster.shared.b64 %q2, {BARRIER}, 0; @!%q2 bra WAIT;"""


def mixed(seed, ty, size):
    """Numbers of every spread, in turns of 16 bytes."""
    spreads = [numbers(f"{seed} {it}", ty.removesuffix("ftz"), size, it) for it in ["near", "wide", "least", "any"]]
    return np.stack([it.reshape(-1, 16) for it in spreads], 1).ravel()[:size].copy()


def tensor(name, ty, sizes, box, *, steps=None, swizzle=0, nan=0, corners=None):
    """An array, its address and its tensor map. With `corners` the box is channels and pixels, for im2col."""
    rank, strides = len(sizes), np.cumprod([-(-sizes[0] * ELEMENTS[ty] // 16) * 16 + 16, *sizes[1:]])
    array, room = mixed(name, ty, int(strides[-1])), np.zeros(256, "u1")
    if ty.startswith("tf32"):
        array.view("u4")[::3] = array.view("u4")[::3] & 0xFFFFE000 | 0x1000
        array.view("u4")[1:20:3] = [0x7F7FFFFF, 0x7F800000, 0xFF800001, 0x7FC01234, 0xFFFFFFFF, 0x807FFFFF, 0x1001]
    address, encoded = upload(array), room[-room.ctypes.data % 128 :][:128]
    wide, narrow = (lambda it: (ctypes.c_uint64 * 5)(*it)), (lambda it: (ctypes.c_int32 * 5)(*it))
    shape = [narrow(box)] if corners is None else [*map(narrow, corners), *box]
    call(
        "cuTensorMapEncodeTiled" if corners is None else "cuTensorMapEncodeIm2col",
        *(ctypes.c_void_p(encoded.ctypes.data), list(ELEMENTS).index(ty), rank, address, wide(sizes), wide(strides)),
        *(*shape, narrow(steps or [1] * rank), 0, [0, 32, 64, 128].index(swizzle), 0, nan),
    )
    return array, address, encoded


def vector(values):
    return "{" + ", ".join(map(str, values)) + "}"


def load(name, ty, sizes, box, at, *, to=0, offsets=None, edits="", rows=None, **settings):
    """Gives shared memory. `edits` changes the map in the kernel, after which the box has `rows`."""
    steps = settings.get("steps", [1] * len(box))
    rows = rows or (box[1] if offsets else np.prod([-(-size // step) for size, step in zip(box[1:], steps[1:], strict=True)], dtype=int))
    mode, rest = (".im2col", f", {vector(offsets)}") if offsets else ("", "")
    edits = "".join(f"@%q1 tensormap.replace.tile.{it.replace(' ', ' [%p1], ', 1)};" for it in edits.split("; ") if it)
    body = f"""{fill_shared("%p0", SIZE)} {INITIALISE} {edits}
    fence.proxy.tensormap::generic.release.gpu; fence.proxy.tensormap::generic.acquire.gpu [%p1], 128;
    @%q1 cp.async.bulk.tensor.{len(sizes)}d.shared::cluster.global{mode}.mbarrier::complete_tx::bytes
        [%shared+{to}], [%p1, {vector(at)}], {BARRIER}{rest};
    {arrival(box[0] * ELEMENTS[ty] * rows)} {dump_shared("%p0", SIZE)}"""
    return run(body, [np.full(SIZE, 0xEE, "u1"), tensor(name, ty, sizes, box, **settings)[2]])


def store(name, ty, sizes, box, at, *, source=0, reduction=None, **settings):
    array, address, encoded = tensor(name, ty, sizes, box, **settings)
    opcode, mode = "cp.reduce" if reduction else "cp", ".im2col_no_offs" if "corners" in settings else ".tile"
    body = f"""{fill_shared("%p0", SIZE)} setp.eq.u32 %q1, %t, 0;
    @%q1 {opcode}.async.bulk.tensor.{len(sizes)}d.global.shared::cta{f".{reduction}" if reduction else ""}{mode}.bulk_group
        [%p1, {vector(at)}], [%shared+{source}]; {STORED}"""
    run(body, [mixed(name + " tile", ty, SIZE), encoded])
    return download(address, array)


def reduce(name, operation):
    ty = operation.split(".")[-1]
    body = f"""{fill_shared("%p1", SIZE)} setp.eq.u32 %q1, %t, 0;
    @%q1 cp.reduce.async.bulk.global.shared::cta.bulk_group.{operation} [%p0], [%shared], {SIZE}; {STORED}"""
    return run(body, [mixed(name, ty, SIZE), mixed(name + " tile", ty, SIZE)])


def neighbours(name, statements, size=0):
    """Gives the shared memory of two clusters of four. `%r8` is the next block's, `%r9` its barrier, `%r10` a thread's place in it."""
    body = f"""{fill_shared("%p0", SIZE)} {INITIALISE} {MEET}
    mov.u32 %r11, %cluster_ctarank; add.u32 %r12, %r11, 1; and.b32 %r12, %r12, 3;
    mapa.shared::cluster.u32 %r8, %shared, %r12; add.u32 %r9, %r8, {SIZE}; mad.lo.u32 %r10, %t, 16, %r8;
    mad.lo.u32 %r13, %t, 16, %shared; ld.shared.v4.b32 {registers(4, 4)}, [%r13+4096]; mov.b64 %d1, {registers(4, 2)};
    {statements}
    {arrival(size)} {MEET} {dump_shared("%p0", SIZE)}"""
    arrays = [numbers(name + it, "u8", 8 * SIZE, "any") for it in "ab"]
    return run(body, arrays, blocks=8, directives=".reqnctapercluster 4, 1, 1")


def cases():
    def case(function, *arguments, **settings):
        name = " ".join([function.__name__, *map(str, arguments), *(f"{key}={value}" for key, value in settings.items())])
        return name, lambda: function(name, *arguments, **settings)

    for ty, width in ELEMENTS.items():
        yield case(load, ty, [100 // width, 9], [128 // width, 12], [-16 // width, -2])
        if "f" in ty:
            yield case(load, ty, [100 // width, 9], [128 // width, 12], [-16 // width, -2], nan=1)
        yield case(store, ty, [100 // width, 9], [128 // width, 12], [16 // width, 2])
    for rank in range(1, 6):
        shape = [[40, 5, 4, 3, 3][:rank], [16, 3, 2, 2, 2][:rank]]
        yield case(load, "u16", *shape, [32, 3, -1, 1, 2][:rank])
        yield case(store, "u16", *shape, [32, 3, 0, 1, 2][:rank])
    for steps in [[1, 2, 1], [1, 3, 2], [1, 8, 5]]:
        yield case(load, "u32", [8, 20, 9], [8, 16, 5], [0, 7, -1], steps=steps)
        yield case(store, "u32", [8, 20, 9], [8, 16, 5], [0, 7, 1], steps=steps)
    for swizzle, row, start in product([32, 64, 128], [16, 32, 48, 64, 128], [0, 384]):
        if row <= swizzle:
            yield case(load, "u8", [200, 30], [row, 19], [16, 3], swizzle=swizzle, to=start)
            yield case(store, "u8", [200, 30], [row, 19], [16, 3], swizzle=swizzle, source=start)
    for edits, rows in [
        ("global_dim.global.b1024.b32 0, 21; global_dim.global.b1024.b32 1, 6", 8),
        ("box_dim.global.b1024.b32 1, 5; global_stride.global.b1024.b64 0, 48", 5),
        ("swizzle_mode.global.b1024.b32 2; fill_mode.global.b1024.b32 1", 8),
        ("element_stride.global.b1024.b32 1, 2", 4),
        ("elemtype.global.b1024.b32 10; rank.global.b1024.b32 1", 8),
    ]:
        yield case(load, "f16", [30, 9], [32, 8], [0, 0], edits=edits, rows=rows)

    yield case(load, "f16", [24, 9, 3], [16, 20], [16, -1, 0], offsets=[2], corners=[[-1], [-1]])
    for steps, offsets in product([[1, 1, 1, 1], [1, 2, 3, 1]], [[0, 0], [2, 1]]):
        yield case(load, "f16", [32, 7, 6, 2], [32, 64], [0, 1, -1, 0], offsets=offsets, corners=[[-1, -1], [-1, 0]], steps=steps, swizzle=64)
    yield case(load, "f32", [8, 4, 3, 3, 2], [8, 90], [0, 0, -1, 0, 0], offsets=[1, 0, 1], corners=[[0, -1, 0], [-1, 1, -1]], nan=1)
    yield case(store, "f16", [32, 7, 6, 2], [16, 50], [16, 2, 3, 0], corners=[[0, 0], [0, 0]])

    yield case(store, "u32", [25, 9], [32, 12], [4, 2], reduction="add")
    yield case(store, "u16", [21], [32], [8])
    allowed = {
        "add": "u32 s32 u64 f16 bf16 f32 f32ftz f64 tf32",
        "min max": "u32 s32 u64 s64 f16 bf16",
        "inc dec": "u32",
        "and or xor": "u32 u64",
    }
    for operations, types in allowed.items():
        for operation, ty in product(operations.split(), types.split()):
            yield case(store, ty, [256 // ELEMENTS[ty], 16], [256 // ELEMENTS[ty], 16], [0, 0], reduction=operation)
            if ty not in ["f32ftz", "tf32"]:
                ty = ty.replace("u", "b") if "or" in operations else ty
                yield case(reduce, f"{operation}{'.noftz' * (operation == 'add' and 'f16' in ty)}.{ty}")

    signals = "shared::cluster.mbarrier::complete_tx::bytes"
    across = "shared::cluster.shared::cta.mbarrier::complete_tx::bytes"
    yield case(neighbours, f"st.async.{signals}.v4.b32 [%r10], {registers(4, 4)}, [%r9];", 2048)
    yield case(neighbours, f"st.async.{signals}.b64 [%r10], %d1, [%r9];", 1024)
    yield case(neighbours, f"@%q1 cp.async.bulk.{across} [%r8], [%shared+4096], 1008, [%r9];", 1008)
    for operation in ["add.u32", "add.u64", "min.s32", "max.u32", "inc.u32", "dec.u32", "and.b32", "xor.b32"]:
        value, width = ("%d1", 8) if "64" in operation else ("%r4", 4)
        yield case(neighbours, f"red.async.relaxed.cluster.{signals}.{operation} [%r10], {value}, [%r9];", 128 * width)
        yield case(neighbours, f"@%q1 cp.reduce.async.bulk.{across}.{operation} [%r8], [%shared+4096], 512, [%r9];", 512)
        yield case(neighbours, f"atom.cluster.shared::cluster.{operation} {value}, [%r10], {value}; st.shared.b{8 * width} [%r13+2048], {value};")
    yield case(
        neighbours,
        "setp.eq.and.u32 %q2, %r11, 2, %q1; mov.b16 %h0, 15; @%q2 cp.async.bulk.shared::cluster.global"
        f".mbarrier::complete_tx::bytes.multicast::cluster [%shared+32], [%p1+16], 272, {BARRIER}, %h0;",
        272,
    )
    yield case(neighbours, "ld.shared::cluster.b32 %r4, [%r10+4096]; getctarank.shared::cluster.u32 %r5, %r10; st.shared::cluster.v2.b32 [%r10], {%r4, %r5};")
    yield case(neighbours, "cvt.u64.u32 %d3, %r10; cvta.shared::cluster.u64 %d2, %d3; isspacep.shared::cluster %q2, %d2; isspacep.shared::cta %q3, %d2; selp.b32 %r4, 1, 0, %q2; selp.b32 %r5, 1, 0, %q3; st.v2.b32 [%d2], {%r4, %r5};")
    yield case(neighbours, "elect.sync %r4|%q2, -1; selp.b32 %r5, 1, 0, %q2; st.shared.v2.b32 [%r13], {%r4, %r5};")
    for register in ["clusterid.x", "nclusterid.x", "cluster_ctaid.x", "cluster_nctaid.x", "cluster_nctaid.y", "cluster_nctarank"]:
        yield case(neighbours, f"mov.u32 %r4, %{register}; st.shared.b32 [%r13], %r4;")
