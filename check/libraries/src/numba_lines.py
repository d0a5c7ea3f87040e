"""Turns on line information in numba-cuda, which has no setting for that. It runs at each cuInit."""

import sys
from typing import Any

dispatcher: Any = sys.modules.get("numba.cuda.dispatcher")
original: Any = getattr(dispatcher, "compile_cuda", None)


def compile_with_lines(*arguments: Any, **options: Any) -> Any:
    if not options.get("debug"):
        options["lineinfo"] = True
    return original(*arguments, **options)


if original is not None and original.__name__ != compile_with_lines.__name__:
    dispatcher.compile_cuda = compile_with_lines
