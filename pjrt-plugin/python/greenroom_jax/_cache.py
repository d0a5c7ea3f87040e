"""Lets JAX's persistent cache serve the plugin."""

from types import SimpleNamespace
from typing import Any

from jax._src import compilation_cache

from greenroom_jax._library import PLATFORM

_is_used_by_jax = compilation_cache.is_cache_used


def _is_cache_used(backend: Any) -> bool:
    # JAX has a fixed list of platforms. The keys still hold the plugin's own name, version and devices.
    listed: Any = SimpleNamespace(platform="gpu") if backend.platform == PLATFORM else backend
    return bool(_is_used_by_jax(listed))


def register() -> None:
    compilation_cache.is_cache_used = _is_cache_used
