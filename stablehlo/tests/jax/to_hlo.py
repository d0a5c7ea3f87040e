"""Writes the HLO twin of each StableHLO module that jaxlib can convert: to_hlo.py OUT FILE_OR_FOLDER..."""

import shutil
import sys
from pathlib import Path

from jaxlib import _jax


def main(out, *sources):
    out.mkdir(parents=True, exist_ok=True)
    for source in sources:
        for module in sorted(source.rglob("*.mlirbc")) if source.is_dir() else [source]:
            try:
                computation = _jax.mlir.mlir_module_to_xla_computation(module.read_bytes())
            except _jax.JaxRuntimeError as error:
                print(f"{module.stem}: jaxlib cannot convert it: {str(error).splitlines()[0]}", file=sys.stderr)
                continue
            (out / f"{module.stem}.pb").write_bytes(computation.as_serialized_hlo_module_proto())
            if (recording := module.with_suffix(".safetensors")).exists():
                shutil.copy(recording, out)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
