"""Exports JAX programs as StableHLO, each with its arguments and the results of JAX's CPU backend.

Usage: export.py DIR [--fixtures] [--target VERSION] [--platform NAME] [--seed N] [--random N] [FILTER...]

`greenroom-conformance stablehlo DIR` then runs them. With --fixtures, only the small ones that are
committed in ../data are written, with the modules that other tests use.
"""

import argparse
import json
import struct
from pathlib import Path
from typing import Any

import jax
import models  # noqa: F401
import numpy as np
import operations  # noqa: F401
import shuffled
import special
from jax._src.interpreters import mlir
from jax._src.lib import _jax
from jaxlib.mlir.dialects import stablehlo
from registry import PROGRAMS, Program, generator


def safetensors(tensors: dict[str, Any]) -> bytes:
    header, data = {}, b""
    for name, tensor in tensors.items():
        array = np.asarray(tensor)
        kind = {"bool": "BOOL", "bfloat16": "BF16", "float8_e4m3fn": "F8_E4M3"}.get(array.dtype.name)
        header[name] = {
            "dtype": kind or f"{array.dtype.kind.upper()}{array.itemsize * 8}",
            "shape": array.shape,
            "data_offsets": [len(data), len(data) + array.nbytes],
        }
        data += array.tobytes()
    text = json.dumps(header, separators=(",", ":")).encode()
    return struct.pack("<Q", len(text)) + text + data


def pieces(prefix: str, tree: Any) -> dict[str, Any]:
    """Each array, or each device's piece of it."""
    tensors = {}
    for index, leaf in enumerate(jax.tree.leaves(tree)):
        shards = getattr(leaf, "addressable_shards", [])
        on_devices = {f"{prefix}{index}@{shard.device.id}": shard.data for shard in shards}
        tensors |= on_devices if len(shards) > 1 else {f"{prefix}{index}": leaf}
    return tensors


def portable(module: str | bytes, target: str) -> bytes:
    """Shardy's operations can stay in an artifact from version 1.11 on."""
    mixed = tuple(map(int, target.split("."))) >= (1, 11, 0)
    return bytes(_jax.mlir.serialize_portable_artifact(module, target, mixed))


def export(program: Program, folder: Path, options: argparse.Namespace) -> None:
    generator.bit_generator.state = np.random.default_rng(options.seed).bit_generator.state
    with jax.enable_x64(program.x64):
        function, *arguments = program.make()
        results = jax.jit(function)(*arguments)
        jitted = jax.jit(function, donate_argnums=program.donated, keep_unused=True)
        lowered = jitted.trace(*arguments).lower(lowering_platforms=(options.platform,))
    bytecode = mlir.module_to_bytecode(lowered.compiler_ir("stablehlo"))
    (folder / f"{program.name}.mlirbc").write_bytes(portable(bytecode, program.target or options.target))
    tensors = pieces("in", arguments) | pieces("out", results) | {"tolerance": np.float64(program.tolerance)}
    (folder / f"{program.name}.safetensors").write_bytes(safetensors(tensors))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("filters", nargs="*")
    parser.add_argument("--fixtures", action="store_true")
    parser.add_argument("--target", default="1.16.2")
    parser.add_argument("--platform", default="greenroom", help="an unknown one gets plain StableHLO")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--random", type=int, default=20, help="how many random programs to add")
    options = parser.parse_intermixed_args()

    jax.config.update("jax_num_cpu_devices", 4)
    jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*/")
    jax.config.update("jax_traceback_in_locations_limit", 1 if options.fixtures else 10)
    mlir._platforms_with_donation.append(options.platform)
    checked = options.folder / "checked" if options.fixtures else options.folder
    checked.mkdir(parents=True, exist_ok=True)
    for program in PROGRAMS + shuffled.programs(options.seed, options.random):
        is_chosen = not options.filters or any(word in program.name for word in options.filters)
        if is_chosen and (program.is_small or not options.fixtures):
            export(program, checked, options)
    if options.fixtures:
        for name, text in special.SELF_CHECKING.items():
            (checked / f"{name}.mlirbc").write_bytes(portable(text, "1.20.0"))
        # JAX's own serializer would write the functions out in real arithmetic.
        for dtype in (np.complex64, np.complex128):
            bytecode = stablehlo.serialize_portable_artifact_str(special.complex_edges(dtype), "1.16.2")
            (checked / f"edges_of_{dtype.__name__}.mlirbc").write_bytes(bytecode)
        for name, text in special.OTHERS.items():
            (options.folder / f"{name}.mlirbc").write_bytes(portable(text, "1.16.2"))


if __name__ == "__main__":
    main()
