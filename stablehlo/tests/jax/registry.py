"""The list of programs, and their random arguments."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

# It gives a function, and then its arguments.
Maker = Callable[[], tuple[Any, ...]]


@dataclass
class Program:
    name: str
    make: Maker
    tolerance: float = 2e-5
    donated: tuple[int, ...] = ()
    x64: bool = False
    is_small: bool = True
    target: str | None = None


PROGRAMS: list[Program] = []
generator = np.random.default_rng()


def program(**settings: Any) -> Callable[[Maker], None]:
    return lambda make: PROGRAMS.append(Program(make.__name__, make, **settings))


def normal(*shape: int, dtype: Any = np.float32) -> Any:
    return generator.standard_normal(shape).astype(dtype)


def integers(low: int, high: int, *shape: int, dtype: Any = np.int32) -> Any:
    return generator.integers(low, high, shape).astype(dtype)
