"""Turns on line information in numba-cuda, which has no setting for that. It runs at each cuInit."""

import sys
from typing import Any

dispatcher: Any = sys.modules.get("numba.cuda.dispatcher")
nvvm: Any = sys.modules.get("numba.cuda.cudadrv.nvvm")
original: Any = getattr(dispatcher, "compile_cuda", None)
original_compile_ir: Any = getattr(nvvm, "compile_ir", None)


def compile_with_lines(*arguments: Any, **options: Any) -> Any:
    # With lines, numba's code for allocating in kernels does not link.
    allocates = getattr(sys.modules.get("numba.cuda.core.config"), "CUDA_ENABLE_NRT", False)
    if not options.get("debug") and not allocates:
        options["lineinfo"] = True
    return original(*arguments, **options)


def compile_linkable_ir(modules: Any, **options: Any) -> Any:
    # nvJitLink joins code with lines to NVRTC's only if both give this flag the same merge behaviour.
    flag = 'i32 {}, !"Debug Info Version"'
    modules = [modules] if isinstance(modules, str) else modules
    return original_compile_ir([it.replace(flag.format(2), flag.format(1)) for it in modules], **options)


if original is not None and original.__name__ != compile_with_lines.__name__:
    dispatcher.compile_cuda = compile_with_lines
    if original_compile_ir is not None:
        nvvm.compile_ir = compile_linkable_ir
