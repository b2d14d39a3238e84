"""`hil ue`, which has an option for each field of `UeAgentOptions`."""

import inspect
from typing import Any

import typer


def ue(context: typer.Context) -> None:
    """Run beside a UE, and publish its RSRP and position."""
    from hil.ue_agent.agent import run_agent
    from hil.ue_agent.options import BROKER_OPTIONS, UeAgentOptions, flag

    def command(**given: Any) -> None:
        run_agent(given)

    # The fields are slow to import, so `hil` passes the arguments on unread, and they are parsed here.
    parameters = []
    for name, field in (UeAgentOptions.model_fields | BROKER_OPTIONS).items():
        default = ... if field.is_required() else None
        option = typer.Option(default, flag(name), metavar=field.title, help=field.description)
        kind = bool if field.annotation is bool else str  # The model reads the numbers.
        parameters.append(
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option, annotation=kind)
        )
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    parser = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    parser.command(help=ue.__doc__)(command)
    parser(context.args, prog_name=context.command_path)
