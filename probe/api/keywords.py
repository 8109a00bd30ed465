"""Keywords that several functions share are declared once, and still appear in each one's signature."""

from collections.abc import Callable
from inspect import Parameter, signature
from typing import TypeVar

Function = TypeVar("Function", bound=Callable)


def with_keywords(*groups: Callable) -> Callable[[Function], Function]:
    """Shows `help` and Typer the optional parameters of `groups` in place of a function's `**keywords`."""

    def decorate(function: Function) -> Function:
        own = signature(function)
        found = {name: one for name, one in own.parameters.items() if one.kind != Parameter.VAR_KEYWORD}
        for one in (one for group in groups for one in signature(group).parameters.values()):
            if one.default is not Parameter.empty:
                found.setdefault(one.name, one.replace(kind=Parameter.KEYWORD_ONLY))
        vars(function)["__signature__"] = own.replace(parameters=list(found.values()))
        return function

    return decorate
