"""What JAX does only for the platforms that it knows."""

from collections.abc import Callable
from typing import Any

import jax
from jax._src import dispatch
from jax._src.interpreters import mlir
from jax._src.lax import linalg, parallel

from greenroom_jax import _linalg, _schur
from greenroom_jax._library import PLATFORM


def _written_in_jax(function: Callable[..., Any], *, multiple_results: bool) -> Any:
    def lenient(*arguments: Any, **parameters: Any) -> Any:
        # The user's rules of promotion are for the user's code.
        with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
            return function(*arguments, **parameters)

    return mlir.lower_fun(lenient, multiple_results=multiple_results)


def register() -> None:
    mlir._platforms_with_donation.append(PLATFORM)
    rules = {
        dispatch.device_put_p: dispatch._tpu_gpu_device_put_lowering,
        parallel.pbroadcast_p: parallel._pbroadcast_lowering,
        linalg.geqrf_p: _written_in_jax(_linalg.geqrf, multiple_results=True),
        linalg.householder_product_p: _written_in_jax(_linalg.householder_product, multiple_results=False),
        linalg.eigh_p: _written_in_jax(_linalg.eigh, multiple_results=True),
        linalg.geqp3_p: _written_in_jax(_linalg.geqp3, multiple_results=True),
        linalg.hessenberg_p: _written_in_jax(_linalg.hessenberg, multiple_results=True),
        linalg.tridiagonal_p: _written_in_jax(_linalg.tridiagonal, multiple_results=True),
        linalg.schur_p: _written_in_jax(_schur.schur, multiple_results=True),
        linalg.eig_p: _written_in_jax(_schur.eig, multiple_results=True),
    }
    for primitive, rule in rules.items():
        mlir.register_lowering(primitive, rule, platform=PLATFORM)
