"""How every command shows its flags, and treats an option that is given twice."""

import logging
from typing import Any

from typer.core import TyperCommand, TyperGroup, TyperOption

logger = logging.getLogger(__name__)


def _plain_flags(parameters: list[Any]) -> list[Any]:
    """Typer would show a flag as if it took a value."""
    for parameter in parameters:
        if isinstance(parameter, TyperOption) and parameter.is_flag:
            parameter.metavar = ""
    return parameters


class Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _plain_flags(super().get_params(ctx))


class Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _plain_flags(super().get_params(ctx))

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = [argument.partition("=")[0] for argument in args]
        for option in self.params:
            takes_one_value = isinstance(option, TyperOption) and not (option.multiple or option.is_flag)
            if takes_one_value and sum(map(given.count, option.opts)) > 1:
                logger.warning(f"{option.opts[0]} takes one value, so only the last is used.")
        return super().parse_args(ctx, args)
