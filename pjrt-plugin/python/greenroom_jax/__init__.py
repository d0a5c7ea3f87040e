"""Runs JAX on greenroom: a seeded GPU simulator for tests, and CUDA.

`JAX_PLATFORMS=greenroom` is all that a program needs. Import this package to set the plugin up in
code, or to inject faults.
"""

from greenroom_jax._faults import Fault, inject, lose_device
from greenroom_jax._plugin import configure

__all__ = ["Fault", "configure", "inject", "lose_device"]
