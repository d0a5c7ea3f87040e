"""Registers the plugin with JAX, and makes its client."""

import atexit
import os
import signal
import sys
import threading
from collections.abc import Sequence
from typing import Any, Literal

import jax
from jax._src import xla_bridge
from jax._src.lib import _profiler
from jaxlib import xla_client

from greenroom_jax._library import PATH, PLATFORM, control

# Below the CPU's, so that installing the wheel changes no program's default.
_PRIORITY = -100

_settings: dict[str, str | list[int]] = {}


def configure(
    *,
    backend: Literal["cuda", "sim"] | None = None,
    seed: int | None = None,
    sim_devices: int | None = None,
    visible_devices: Sequence[int] | None = None,
    memory_limit: int | None = None,
    collective_timeout: int | None = None,
    trace: str | os.PathLike[str] | None = None,
    faults: str | None = None,
) -> None:
    """Sets the plugin up, before JAX first uses a device. What is given overrides the environment.

    Args:
        backend: By default CUDA, or the simulator where no driver is installed.
        seed: Chooses the simulator's schedule, and the calls that a rate of faults strikes.
        sim_devices: How many devices the simulator has.
        visible_devices: Which of the backend's devices to use. By default, JAX's ``local_device_ids``, or else all.
        memory_limit: The bytes that each device may hold.
        collective_timeout: The seconds after which devices that wait for each other give up.
        trace: A file for a timeline that opens in Perfetto.
        faults: A list such as ``"launch:3, transfer@1:5%"``. On CUDA, `inject` works only if one
            is given, which may be empty.
    """
    if xla_bridge.backends_are_initialized():
        raise RuntimeError("greenroom_jax.configure must be called before JAX first uses a device")
    given = {
        "backend": backend,
        "seed": seed,
        "sim_devices": sim_devices,
        "memory_limit": memory_limit,
        "collective_timeout": collective_timeout,
        "trace": None if trace is None else os.fspath(trace),
        "faults": faults,
    }
    _settings.update({name: str(value) for name, value in given.items() if value is not None})
    if visible_devices is not None:
        _settings["visible_devices"] = list(visible_devices)


def _is_asked_for() -> bool:
    return PLATFORM in (jax.config.values["jax_platforms"] or "").split(",")


def _local_devices() -> dict[str, str]:
    """JAX's `local_device_ids`, which it passes only to its own GPU plugins."""
    ids = jax.config.values["jax_cuda_visible_devices"]
    if ids == "all":
        return {}
    # Under Slurm and Open MPI, JAX gives the process's number on its machine, even if it sees only its own GPU.
    return {"visible_devices" if "," in ids else "local_id": ids}


def _make_client() -> Any:
    options = {"python_path": os.pathsep.join(map(str, sys.path)), **_local_devices(), **_settings}
    if not _is_asked_for():
        # JAX starts every plugin that is installed. This one then says nothing and waits for no peer.
        options |= {"quiet": "1", "node_id": "0", "num_nodes": "1"}
    client = xla_bridge.make_pjrt_c_api_client(PLATFORM, options)
    # Arrays that are still alive keep the client from being destroyed at exit.
    atexit.register(_finish, os.getpid())
    if not threading.main_thread().is_alive():
        # This may be an exit handler, and Python never runs one that another registers.
        control("await_callbacks")
    return client


def _finish(owner: int) -> None:
    if os.getpid() == owner:
        # This waits for pending work, which Python's handler could not interrupt.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        control("await_callbacks")
        control("finish")


def initialize() -> None:
    """JAX calls this when it looks for plugins."""
    from greenroom_jax import _cache, _callbacks, _lowerings

    api = xla_client.load_pjrt_plugin_dynamically(PLATFORM, str(PATH))
    xla_bridge.register_backend_factory(
        PLATFORM,
        _make_client,
        priority=_PRIORITY,
        fail_quietly=True,
        make_topology=lambda name="", **options: xla_client.make_c_api_device_topology(api, name, **options),
        c_api=api,
    )
    _profiler.register_plugin_profiler(api)
    _lowerings.register()
    _callbacks.register()
    _cache.register()
