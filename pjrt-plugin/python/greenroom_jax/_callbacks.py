"""Host callbacks. They go through `send` and `recv`, as on a TPU: jaxlib keeps its other route for its own platforms."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from jax._src import (
    callback,
    checkify,
    core,
    debugging,
    dtypes,
    sharding_impls,
    xla_bridge,
)
from jax._src.interpreters import mlir
from jax.interpreters import mlir as public_mlir
from jaxlib import xla_client
from jaxlib.mlir.dialects import stablehlo

from greenroom_jax._library import PLATFORM

_emit_for_jax = callback.emit_python_callback


class _AsTpu:
    """A module's context that leads JAX to the route of `send` and `recv`."""

    platforms = ("tpu",)

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)


def _ensure_a_cpu() -> None:
    """JAX puts a callback's arguments on a CPU device, even if `JAX_PLATFORMS` leaves those out."""
    backends = xla_bridge.backends()
    with xla_bridge._backend_lock:
        if PLATFORM in backends and "cpu" not in backends:
            # Not the one of a distributed job, which would wait for the other processes.
            backends["cpu"] = xla_client.make_cpu_client()


def _with_a_cpu(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    _ensure_a_cpu()
    return function(*arguments, **options)


def _carrier(aval: Any) -> Any:
    """The type in which a value travels. jaxlib would not unpack elements of less than a byte."""
    aval = core.physical_aval(aval)
    if aval.dtype == dtypes.float0 or dtypes.itemsize_bits(aval.dtype) >= 8 or aval.dtype == bool:
        return aval
    return aval.update(dtype=np.dtype(np.int8 if dtypes.issubdtype(aval.dtype, np.integer) else np.float32))


def _converted(context: Any, values: Sequence[Any], avals: Sequence[Any]) -> list[Any]:
    types = (mlir.aval_to_ir_type(context, aval) for aval in avals)
    return [value if value.type == due else stablehlo.convert(due, value) for value, due in zip(values, types)]


def _emit(
    ctx: Any,
    function: Callable[..., Any],
    token: Any,
    operands: Sequence[Any],
    operand_avals: Sequence[Any],
    result_avals: Sequence[Any],
    *,
    has_side_effect: bool,
    partitioned: bool = False,
    sharding: Any = None,
    **_: Any,
) -> Any:
    context = ctx.module_context
    is_manual = isinstance(context.axis_context, sharding_impls.SPMDAxisContext)
    is_alone = getattr(context.axis_context, "num_devices", 1) == 1
    if partitioned and not (is_manual or is_alone):
        raise NotImplementedError(f"a callback with partitioned=True is not supported on {PLATFORM}: use shard_map")
    _ensure_a_cpu()
    sent, received = ([_carrier(aval) for aval in avals] for avals in (operand_avals, result_avals))

    def on_host(*views: Any) -> Any:
        # The views end with this call, and the function may keep its arguments.
        kinds = (core.physical_aval(aval).dtype for aval in operand_avals)
        results = function(*(view.astype(bool if kind == dtypes.float0 else kind) for view, kind in zip(views, kinds)))
        if len(results) != len(result_avals):
            return results
        return [
            np.asarray(result, carrier.dtype) if getattr(result, "dtype", None) == aval.dtype != carrier.dtype else result
            for result, aval, carrier in zip(results, result_avals, received)
        ]

    results, token, keepalive = _emit_for_jax(
        ctx.replace(module_context=_AsTpu(context)),
        on_host,
        token,
        _converted(context, operands, sent),
        sent,
        received,
        has_side_effect=has_side_effect,
        # A send lasts until the function has returned, so the token needs no answer to wait for.
        returns_token=False,
        sharding=None if is_manual or is_alone else sharding,
    )
    return _converted(context, results, result_avals), token, keepalive


def _emit_python_callback(ctx: Any, callback: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    emit: Any = _emit if tuple(ctx.module_context.platforms) == (PLATFORM,) else _emit_for_jax
    return emit(ctx, callback, *arguments, **options)


def register() -> None:
    for module in (callback, public_mlir):
        vars(module).update(emit_python_callback=_emit_python_callback)
    # Outside `jit`, these are called with no lowering.
    for primitive in (debugging.debug_callback_p, debugging.debug_print_p):
        primitive.def_impl(partial(_with_a_cpu, primitive.impl))
    # Each call needs channels of its own.
    add_rule = partial(mlir.register_lowering, platform=PLATFORM, cacheable=False)
    add_rule(debugging.debug_callback_p, debugging.debug_callback_lowering)
    add_rule(debugging.debug_print_p, debugging.debug_print_lowering_rule)
    add_rule(checkify.check_p, checkify.check_lowering_rule)
