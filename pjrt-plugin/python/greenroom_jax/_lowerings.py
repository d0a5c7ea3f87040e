"""What JAX does only for the platforms that it knows."""

from jax._src import dispatch
from jax._src.interpreters import mlir
from jax._src.lax import linalg, parallel

from greenroom_jax import _linalg
from greenroom_jax._library import PLATFORM


def register() -> None:
    mlir._platforms_with_donation.append(PLATFORM)
    rules = {
        dispatch.device_put_p: dispatch._tpu_gpu_device_put_lowering,
        parallel.pbroadcast_p: parallel._pbroadcast_lowering,
        linalg.geqrf_p: mlir.lower_fun(_linalg.geqrf, multiple_results=True),
        linalg.householder_product_p: mlir.lower_fun(_linalg.householder_product, multiple_results=False),
        linalg.eigh_p: mlir.lower_fun(_linalg.eigh, multiple_results=True),
    }
    for primitive, rule in rules.items():
        mlir.register_lowering(primitive, rule, platform=PLATFORM)
