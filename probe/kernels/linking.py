"""Calls from one kernel to another, compiled once.

Left to itself, Numba optimises each function and makes machine code of it, and then does both again inside
every function above it. Here a callee stays as LLVM's source until it is part of a kernel that Python calls.
"""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

from numba import extending
from numba.core import compiler, types
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target


class _Unfinished(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def link_calls(name: Callable[..., Any], function: Callable[..., Any]) -> None:
    """Where a kernel calls `name`, it gets `function`, which counts no references."""

    @cache
    def compiled(arguments: tuple[Any, ...]) -> Any:
        flags: Any = compiler.Flags()
        target = cpu_target.target_context
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        flags.nrt, flags.error_model = False, "numpy"
        library = _Unfinished(target.codegen(), function.__name__)
        return compiler.compile_extra(
            cpu_target.typing_context, target, function, arguments, None, flags, {}, library
        )

    def signature(*arguments: Any) -> Any:
        return compiled(tuple(map(types.unliteral, arguments))).signature

    def call(context: Any, builder: Any, called: Any, arguments: Any) -> Any:
        callee = compiled(called.args)
        context.add_linking_libs([callee.library])
        return context.call_internal(builder, callee.fndesc, called, arguments)

    signature.pysig = inspect.signature(function)  # type: ignore[attr-defined]
    extending.type_callable(name)(lambda _: signature)
    extending.lower_builtin(name, types.VarArg(types.Any))(call)
