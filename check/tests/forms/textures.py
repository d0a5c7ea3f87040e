"""Textures and surfaces: formats, geometries, what lies outside, filters and levels of detail."""

import ctypes
import struct
from itertools import product

import numpy as np
from driver import call, made_by, noise, numbers, registers, run

COUNT = 1024
FORMATS = {"u1": 1, "u2": 2, "u4": 3, "i1": 8, "i2": 9, "i4": 10, "f2": 16, "f4": 32}
MODES = ["wrap", "clamp", "mirror", "border"]
# Sizes, the array's flags, and how many coordinates follow the layer.
GEOMETRIES = {
    "1d": ((13, 0, 0), 0, 1),
    "2d": ((8, 11, 0), 0, 2),
    "3d": ((5, 8, 6), 0, 3),
    "a1d": ((8, 0, 3), 1, 1),
    "a2d": ((6, 8, 3), 1, 2),
    "cube": ((8, 8, 6), 4, 3),
    "acube": ((4, 4, 12), 5, 3),
}


def copy(array, texels, *, back=False):
    """`texels` is by slice, row, column and channel."""
    depth, height, row = *texels.shape[:2], texels[0, 0].nbytes
    host = struct.pack("4QIPQPPQQ", 0, 0, 0, 0, 1, texels.ctypes.data, 0, 0, 0, row, height)
    device = struct.pack("4QIPQPPQQ", 0, 0, 0, 0, 3, 0, 0, array.value, 0, 0, 0)
    call("cuMemcpy3D_v2", (device + host if back else host + device) + struct.pack("3Q", row, height, depth))


def contents(seed, ty, channels, sizes, marks=None, spread="near"):
    """With `marks`, each channel is 1 in texels of its own and 0 in the others, so that a fetch shows its weights."""
    shape = (*(max(size, 1) for size in sizes[::-1]), channels)
    if marks is not None:
        z, y, x, channel = np.indices(shape)
        return (x % 2 + 2 * (y % 2) + 4 * (z % 2) == channel + marks).astype(ty)
    kind = {"f2": "f16", "f4": "f32"}.get(ty, ty)
    return numbers(seed, kind, int(np.prod(shape)) * int(ty[1]), spread).view(ty).reshape(shape)


def resource(name, geometry, ty, channels, flags=0, levels=0, marks=None, spread="near"):
    sizes, layering, _ = GEOMETRIES[geometry]
    description = struct.pack("3Q3I4x", *sizes, FORMATS[ty], channels, layering | flags)
    handle = made_by("cuMipmappedArrayCreate", description, levels) if levels else made_by("cuArray3DCreate_v2", description)
    for level in range(levels or 1):
        shrunk = [size >> level if axis < 2 or not layering else size for axis, size in enumerate(sizes)]
        texels = contents(f"{name} {level}", ty, channels, shrunk, marks if marks is None else marks - 4 * level, spread)
        copy(made_by("cuMipmappedArrayGetLevel", handle, level) if levels else handle, texels)
    return struct.pack("IP128x", bool(levels), handle.value), handle, texels


def uniform(seed, low, high, *shape):
    return (noise(seed, "u4", COUNT, *shape) / 2**32 * (np.array(high) - low) + low).astype("f4")


def each_thread(instruction, handle, operands):
    """Gives `%r20` to `%r23`. The operands are in `%r0` to `%r11`."""
    loads = " ".join(f"ld.global.v4.b32 {registers(4 * nth, 4)}, [%p1+{16 * nth}]; mov.b32 %r{20 + nth}, 0;" for nth in range(3))
    body = f"""mad.lo.u32 %i, %block, 128, %t; mad.wide.u32 %p0, %i, 16, %p0; mad.wide.u32 %p1, %i, 48, %p1;
    {loads} mov.b32 %r23, 0; {instruction}; st.global.v4.b32 [%p0], {registers(20, 4)};"""
    return run(body, [np.zeros((COUNT, 4), "u4"), operands, handle], blocks=COUNT // 128)


def place(geometry):
    is_layered = geometry[0] == "a"
    count = is_layered + GEOMETRIES[geometry][2]
    return f"[%p2, {registers(1 - is_layered, count + (count == 3))}]"


def fetch(name, opcode, geometry, ty="f4", channels=4, *, mode="clamp", linear=0, scaled=0, raw=0, levels=0, blends=0, bias=0.0, offsets=0, indexed=0, marks=None, spread="near"):
    sizes, _, axes = GEOMETRIES[geometry]
    source, _, _ = resource(name, geometry, ty, channels, 8 * (opcode[:4] == "tld4" and geometry == "2d"), levels, marks, spread)
    border = [0.3, -0.5, 1.1, 0.7] if marks is None else [0.0] * 4
    settings = struct.pack("3I4I3f4f48x", *[MODES.index(mode)] * 3, linear, raw | scaled << 1, 0, blends, bias, 0, 9, *border)
    texture = made_by("cuTexObjectCreate", source, settings, None)

    operands, extent = np.zeros((COUNT, 12), "f4"), np.ones(3) if scaled else np.maximum(sizes, 1)
    operands[:, 1:4] = uniform(name, -1, 1, 3) if "cube" in geometry else uniform(name, -0.6 * extent, 1.6 * extent, 3)
    # A GPU drops a coordinate's lowest bits, and only estimates the reciprocal of a direction's longest part.
    operands = np.round(operands * 2**16) / 2**16
    if "cube" in geometry:
        operands[np.arange(COUNT), 1 + np.arange(COUNT) % 3] = np.resize([1, -1, 2, -1, 1], COUNT)
    # Ties, and the very edges of texels.
    operands[::4, 1:4] = np.round(operands[::4, 1:4] * 512) / 512
    operands[::16, 1:4] = np.round(operands[::16, 1:4] * 4) / 4
    operands[:, 4:] = uniform(name + " detail", -0.5, 3.5, 8)
    operands[::8, 4] = np.round(operands[::8, 4] * 4) / 4
    if "grad" in opcode:
        # A GPU estimates their logarithm too. These slopes keep clear of halfway between two levels.
        most, parts = (1, 5) if axes == 3 else (3, 8)
        operands[:, 4:] = np.round(uniform(name + " slopes", -most, most, 8)) / parts
    operands.view("i4")[:, 0] = noise(name + " layer", "u1", COUNT) % 4
    if indexed:
        operands.view("i4")[:, 1:5] = np.floor(operands[:, 1:5])
    wide = axes + (axes == 3)
    rest = ", %r4" * ("level" in opcode) + f", {registers(4, wide)}, {registers(8, wide)}" * ("grad" in opcode)
    rest += f", {{{', '.join(['-3', '2', '7', '0'][:wide])}}}" * offsets
    result = "f32" if not raw else "s32" if ty[0] == "i" else "u32"
    instruction = f"{opcode}.{geometry}.v4.{result}.{'s32' if indexed else 'f32'} {registers(20, 4)}, {place(geometry)}{rest}"
    return each_thread(instruction, texture, operands)


def query(name, what, geometry):
    source, _, _ = resource(name, geometry, "f4", 1)
    texture = made_by("cuTexObjectCreate", source, bytes(104), None)
    return each_thread(f"txq.{what}.b32 %r20, [%p2]", texture, np.zeros((COUNT, 12), "u4"))


def surface(name, opcode, geometry, access, edge):
    """Stores go to places of their own, or outside. Gives what was loaded, and then the texels."""
    source, array, texels = resource(name, geometry, "u4", 1 + 3 * (opcode[:4] != "sure"), 2)
    count, bits = (int(access[1]), int(access[4:])) if access[0] == "v" else (1, int(access[1:]))
    width, (sizes, _, axes) = count * bits // 8, GEOMETRIES[geometry]
    operands, spans = noise(name, "i4", COUNT, 12), [max(sizes[2], 1) if geometry[0] == "a" else 1]
    spans += [texels[0, 0].nbytes // width + 2, *(size + 2 for size in sizes[1:axes])]
    operands[:, : axes + 1] = np.transpose(np.unravel_index(np.arange(COUNT) * 5 % np.prod(spans), spans))
    operands[:, 1:4] -= 1
    operands[:, 1] *= width
    if opcode == "sust":
        operands[np.prod(spans) // 5 :, 1] = -width
    values = registers(20 if opcode == "suld" else 4, count)
    opcode, _, operation = opcode.partition(".")
    head = f"{opcode}.b{'.' * bool(operation)}{operation}.{geometry}.{access}.{edge}"
    instruction = f"{head} {values}, {place(geometry)}" if opcode == "suld" else f"{head} {place(geometry)}, {'%r4' if operation else values}"
    loaded = each_thread(instruction, made_by("cuSurfObjectCreate", source), operands)
    copy(array, texels, back=True)
    return np.concatenate([loaded.ravel(), texels.ravel()])


def buffer(name, ty, channels):
    texels = contents(name, ty, channels, (100, 0, 0))
    address = made_by("cuMemAlloc_v2", ctypes.c_size_t(texels.nbytes))
    call("cuMemcpyHtoD_v2", address, texels.tobytes(), ctypes.c_size_t(texels.nbytes))
    source = struct.pack("IQIIQ112x", 2, address.value, FORMATS[ty], channels, texels.nbytes)
    texture = made_by("cuTexObjectCreate", source, struct.pack("5I84x", 0, 0, 0, 0, ty[0] != "f"), None)
    instruction = f"tex.1d.v4.{'f32' if ty[0] == 'f' else 's32'}.s32 {registers(20, 4)}, [%p2, {{%r1}}]"
    return each_thread(instruction, texture, noise(name, "i1", COUNT, 12).astype("i4"))


def cases():
    def case(function, *arguments, **settings):
        name = " ".join([function.__name__, *map(str, arguments), *(f"{key}={value}" for key, value in settings.items())])
        return name, lambda: function(name, *arguments, **settings)

    for ty, channels in product(FORMATS, [1, 2, 4]):
        yield case(buffer, ty, channels)
        yield case(fetch, "tex", "2d", ty, channels, mode="border", raw=int(ty[0] != "f"))
        if ty[0] != "f" and ty[1] != "4":
            yield case(fetch, "tex", "2d", ty, channels, mode="border")
    for ty, geometry in product(["u1", "i1", "u2", "i2", "f2"], ["1d", "2d", "3d"]):
        yield case(fetch, "tex", geometry, ty, linear=1)
    for ty, spread in product(["f2", "f4"], ["wide", "least", "any"]):
        yield case(fetch, "tex", "2d", ty, spread=spread)
        for geometry in ["1d", "2d"][: 1 + (spread != "any")]:
            yield case(fetch, "tex", geometry, ty, linear=1, spread=spread)
    for ty in ["u1", "i1", "i2", "f2"]:
        yield case(fetch, "tex.level", "2d", ty, scaled=1, levels=3, blends=1, mode="border")
    for geometry, linear in product(GEOMETRIES, [0, 1]):
        for mode, scaled in product(MODES[1:2] if "cube" in geometry else MODES, [1] if "cube" in geometry else [0, 1]):
            yield case(fetch, "tex", geometry, mode=mode, linear=linear, scaled=scaled)
        for blends in [0, 1]:
            yield case(fetch, "tex.level", geometry, linear=linear, scaled=1, levels=3, blends=blends)
    for geometry, scaled in product(["1d", "2d", "3d"], [0, 1]):
        for marks in [0, 4][: 1 + (geometry == "3d")]:
            yield case(fetch, "tex", geometry, linear=1, scaled=scaled, marks=marks, mode="border")
        yield case(fetch, "tex", geometry, offsets=1, scaled=scaled, mode="wrap")
    for geometry in ["1d", "2d", "3d", "a2d"]:
        for mode in ["clamp", "border"]:
            yield case(fetch, "tex", geometry, indexed=1, mode=mode)
        yield case(fetch, "tex.grad", geometry, scaled=1, levels=3)
    for linear, marks in product([0, 1], [0, 4]):
        yield case(fetch, "tex.level", "2d", linear=linear, scaled=1, levels=3, blends=1, marks=marks)
    yield case(fetch, "tex.level", "2d", scaled=1, levels=3, bias=0.75)
    yield case(fetch, "tex", "2d", scaled=1, levels=3, bias=1.25)
    for channel, mode in zip("rgba", MODES, strict=True):
        yield case(fetch, f"tld4.{channel}", "2d", mode=mode, scaled=int(channel in "rb"))
    for what, geometry in [("width", "1d"), ("height", "1d"), ("height", "2d"), ("depth", "2d"), ("depth", "3d")]:
        yield case(query, what, geometry)

    for geometry in list(GEOMETRIES)[:5]:
        for access, edge in [("b32", "clamp"), ("v4.b32", "clamp"), ("b8", "clamp"), ("v2.b16", "zero")]:
            yield case(surface, "suld", geometry, access, edge)
        for access in ["b8", "v2.b32"]:
            yield case(surface, "sust", geometry, access, "zero")
    for operation, access in [("add", "u32"), ("min", "s32"), ("max", "u32"), ("and", "b32"), ("or", "b32")]:
        for edge in ["clamp", "zero"]:
            yield case(surface, f"sured.{operation}", "2d", access, edge)
