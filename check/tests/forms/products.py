"""`wgmma`: its types and rounding, its layouts in shared memory, and its sparse forms."""

from itertools import product

import numpy as np
from driver import FLOATS, fill_shared, noise, numbers, registers, run

# A block for each.
SPREADS = ["near", "wide", "least", "any"]
HALF = 12 << 10
BITS = {"f16": 16, "bf16": 16, "tf32": 32, "b1": 1}


def descriptor(register, start, swizzle, phase):
    leading, stride = (128, 256) if swizzle == 0 else (16 * swizzle, 8 * swizzle)
    bits = leading >> 4 << 16 | stride >> 4 << 32 | phase << 49 | [0, 128, 64, 32].index(swizzle) << 62
    return f"add.u32 %r0, %shared, {start}; bfe.u32 %r0, %r0, 4, 14; cvt.u64.u32 %d0, %r0; or.b64 {register}, %d0, {bits:#x};"


def wgmma(name, d, a, b, *, n=8, held=False, swizzle=0, start=0, phase=0, turns=(0, 0), signs=(1, 1), adds=1, selector=None, suffix=""):
    """With `held`, `a` is in registers. With a `selector`, it is sparse."""
    is_sparse, words = selector is not None, n // 4 if d == "f16" else n // 2
    shape = f"m64n{n}k{256 // BITS.get(a, 8) << is_sparse}"
    operands = [registers(16, words), registers(8, 4) if held else "%d1", "%d2", *["%r12", selector] * is_sparse, "%q1"]
    operands += [*signs] * (a in FLOATS) + [*turns[held:]] * (BITS.get(a) == 16)
    opcode = f"wgmma.mma_async{'.sp' * is_sparse}.sync.aligned.{shape}.{d}.{a}.{b}{suffix}"
    body = f"""{fill_shared("%p1", 2 * HALF)}
    mad.lo.u32 %i, %block, 128, %t; mad.wide.u32 %p0, %i, {4 * words}, %p0;
    mad.wide.u32 %p2, %i, 16, %p2; mad.wide.u32 %p3, %i, 4, %p3;
    ld.global.v4.b32 {registers(8, 4)}, [%p2]; ld.global.b32 %r12, [%p3]; setp.ne.u32 %q1, {adds}, 0;
    {" ".join(f"ld.global.b32 %r{16 + nth}, [%p0+{4 * nth}];" for nth in range(words))}
    {descriptor("%d1", start, swizzle, phase)} {descriptor("%d2", HALF + start, swizzle, phase)}
    wgmma.fence.sync.aligned; {opcode} {", ".join(map(str, operands))};
    wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;
    {" ".join(f"st.global.b32 [%p0+{4 * nth}], %r{16 + nth};" for nth in range(words))}"""

    def filled(role, *parts):
        # Small factors against ordinary ones reach the least exponents of a sum.
        spread = lambda it, nth: "wide" if (it, nth) == ("least", 1) else it
        return np.concatenate([numbers(f"{name} {role} {it} {nth}", ty, size, spread(it, nth)) for it in SPREADS for nth, (ty, size) in enumerate(parts)])

    pairs = np.array([4, 14] * 3 if a == "tf32" else [4, 8, 9, 12, 13, 14], "u1")[noise(name, "u1", 2, 2048) % 6]
    arrays = [filled("d", (d, 512 * words)), filled("shared", (a, HALF), (b, HALF)), filled("a", (a, 2048)), pairs[0] | pairs[1] << 4]
    return run(body, arrays, blocks=len(SPREADS))


def cases():
    def case(types, **settings):
        name = " ".join(["wgmma", types, *(f"{key}={value}" for key, value in settings.items())])
        return name, lambda: wgmma(name, *types.split("."), **settings)

    floats = ["f32.f16.f16", "f16.f16.f16", "f32.bf16.bf16", "f32.tf32.tf32"]
    floats += map(".".join, product(["f32", "f16"], ["e4m3", "e5m2"], ["e4m3", "e5m2"]))
    integers = [f"s32.{a}.{b}" for a, b in product(["s8", "u8"], repeat=2)]
    for types, held in product(floats + integers, [False, True]):
        yield case(types, n=24, held=held)
        for selector in range(1 + any(it in types for it in ["f16.f16", "bf16", "tf32"])):
            yield case(types, held=held, selector=selector)
    for types in floats[:5]:
        yield case(types, adds=0)
        for signs in [(-1, 1), (1, -1), (-1, -1)]:
            yield case(types, signs=signs)
    yield case("s32.s8.s8", suffix=".satfinite", n=128)
    yield case("s32.b1.b1", suffix=".and.popc", n=16)
    yield case("f32.f16.f16", n=256)
    for swizzle in [0, 32, 64, 128]:
        for turns in product([0, 1], repeat=2):
            yield case("f32.f16.f16", n=64, swizzle=swizzle, turns=turns)
        yield case("f32.bf16.bf16", n=72, swizzle=swizzle, turns=(0, 1), held=True)
        for types in ["f32.tf32.tf32", "s32.s8.s8"]:
            yield case(types, n=16, swizzle=swizzle)
        for turns in [(0, 0), (1, 1)]:
            yield case("f32.f16.f16", n=32, swizzle=swizzle, turns=turns, selector=0)
        for start, phase in [(32, 0), (128, 0), (384, 3)]:
            yield case("f32.f16.f16", n=16, swizzle=swizzle, start=start, phase=phase)
