"""Makes devices fail on purpose."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any, Literal

import jax

from greenroom_jax._library import PLATFORM, control

Fault = Literal["device_allocation", "pinned_allocation", "launch", "transfer", "graph_build", "lost_device"]


@contextmanager
def inject(fault: Fault, when: Literal["always"] | float = "always", *, device: Any = None) -> Iterator[None]:
    """Makes a fault strike the work that is started inside the block. Leaving it ends all faults.

    Args:
        fault: What fails.
        when: Every call, only the call with this number (an int, from 1), or each with this probability.
        device: The one JAX device that fails. By default all do.
    """
    # This starts the client, if nothing has yet.
    jax.devices(PLATFORM)
    where = "" if device is None else f"@{_index(device)}"
    control(f"inject {fault}{where}:{when if isinstance(when, str | Integral) else f'{when * 100}%'}")
    try:
        yield
    finally:
        control("clear")


def lose_device(device: Any) -> None:
    """Loses a JAX device for good, as a GPU is lost that falls off the bus."""
    control(f"lose {_index(device)}")


def _index(device: Any) -> int:
    local = jax.local_devices(backend=PLATFORM)
    if device not in local:
        raise ValueError(f"{device!r} is not one of this process's greenroom devices")
    return int(local.index(device))
