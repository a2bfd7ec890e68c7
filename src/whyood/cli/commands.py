"""Turning functions into commands: groups of options as parameters, and help in sections with an example."""

import inspect
import logging
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import is_dataclass
from functools import wraps
from typing import Any

from typer import Typer
from typer.core import TyperCommand

log = logging.getLogger(__name__)

Command = Callable[..., None]


class _SectionedCommand(TyperCommand):
    """A command whose plain-text help lists each option under its `rich_help_panel`."""

    ignored: Collection[str] = ()

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections = defaultdict(list)
        for parameter in self.get_params(ctx):
            record = parameter.get_help_record(ctx)
            if record and parameter.name not in self.ignored:
                usual = "Arguments" if parameter.param_type_name == "argument" else "Options"
                sections[getattr(parameter, "rich_help_panel", None) or usual].append(record)
        for title in sorted(sections, key=lambda title: (title != "Arguments", title != "Options")):
            with formatter.section(title):
                formatter.write_dl(sections[title])

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        """Show the example on one line, so that it can be pasted."""
        formatter.write(f"\nExample:\n  {self.epilog}\n")


def add_command(
    app: Typer,
    function: Command,
    example: str,
    *,
    name: str | None = None,
    omit: Collection[str] = (),
    ignore: Collection[str] = (),
) -> None:
    """Make a function a command. Each field of a dataclass parameter becomes an option of its own.

    Args:
        app: The program, or its group of commands.
        function: What the command runs. Its docstring is the command's help.
        example: A whole command line, to end the help with.
        name: The command's name, if not the function's.
        omit: Fields that the command has no option for.
        ignore: Fields that can have no effect. The help leaves them out, and one that is given gets a warning.
    """
    parameters = inspect.signature(function).parameters
    groups: dict[str, Any] = {key: item.annotation for key, item in parameters.items() if is_dataclass(item.annotation)}
    members = {
        key: [field for field in inspect.signature(group).parameters.values() if field.name not in omit]
        for key, group in groups.items()
    }
    options = [item for key, item in parameters.items() if key not in groups]
    options += [field for fields in members.values() for field in fields]

    @wraps(function)
    def run(**values: Any) -> None:
        for option in options:
            if option.name in ignore and values[option.name] != option.default:
                log.warning("--%s has no effect on this command.", option.name.replace("_", "-"))
        made = {key: groups[key](**{f.name: values.pop(f.name) for f in fields}) for key, fields in members.items()}
        function(**values, **made)

    run.__signature__ = inspect.Signature([item.replace(kind=item.KEYWORD_ONLY) for item in options])  # type: ignore[attr-defined]
    run.__annotations__ = {item.name: item.annotation for item in options}
    command_class = type("Command", (_SectionedCommand,), {"ignored": ignore})
    app.command(name, cls=command_class, epilog=example)(run)
