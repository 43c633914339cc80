"""The `shardq` command. A command's module is imported when it is run, so each starts fast."""

from importlib import import_module

import click

from shardq._cli.root import RootGroup
from shardq_cli.showing.text import suggestion

# For each heading of --help: the commands, by the module that defines them.
_SECTIONS = {
    "Run": {
        "dev": "dev",
        "worker": "worker",
        "push": "push",
        "outbox": "outbox",
        "serve": "serve init broker router",
        "token": "token",
    },
    "Tasks": {
        "produce": "enqueue publish call",
        "task": "get await reschedule cancel signal tasks",
        "why": "why",
        "output": "output",
        "schema": "schema",
    },
    "Workflows": {
        "schedule": "schedules schedule",
        "chain": "chains chain",
        "steps": "steps",
        "workflow": "workflow",
    },
    "Manage": {
        "queue": "queues queue",
        "apply": "apply",
        "tenant": "tenants tenant",
        "workers": "workers",
        "bulk": "bulk errors",
        "operation": "operations operation",
        "cluster": "cluster",
        "celery": "celery",
    },
}
# The SDK defines these, so that the client package has them too.
_OF_THE_SDK = ("celery", "worker", "push", "outbox", "workflow", "schema", "apply")
_MODULES = {
    name: module
    for section in _SECTIONS.values()
    for module, names in section.items()
    for name in names.split()
}


class _Root(RootGroup):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name) if cmd_name in _MODULES else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _MODULES and not ctx.resilient_parsing:
            ctx.fail(f"No such command {args[0]!r}.{suggestion(args[0], _MODULES)}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _MODULES))
        for heading, section in _SECTIONS.items():
            names = " ".join(section.values()).split()
            with formatter.section(heading):
                formatter.write_dl(
                    [(name.ljust(width), _load(name).get_short_help_str(100)) for name in names]
                )


def _load(name: str) -> click.Command:
    package = "shardq._cli" if name in _OF_THE_SDK else "shardq_cli.commands"
    module = import_module(f"{package}.{_MODULES[name]}")
    commands = (each for each in vars(module).values() if isinstance(each, click.Command))
    return next(command for command in commands if command.name == name)


@click.group(cls=_Root, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="shardq")
@click.option("--target", metavar="ADDRS", help="The routers, for any client command.")
def main(target: str | None) -> None:
    """A sharded broker for delayed tasks. Start with `shardq dev`.

    Client commands find routers through --target or SHARDQ_TARGET (default 127.0.0.1:7470), send
    the token in SHARDQ_TOKEN, and print for scripts with --json.
    """
