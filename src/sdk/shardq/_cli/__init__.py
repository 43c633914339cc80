"""The `shardq` command of the client package, which offers only what an application runs."""

import click

from shardq._cli.apply import apply as apply_command
from shardq._cli.celery import celery as celery_command
from shardq._cli.outbox import outbox as outbox_command
from shardq._cli.push import push as push_command
from shardq._cli.root import RootGroup
from shardq._cli.schema import schema as schema_command
from shardq._cli.worker import worker as worker_command
from shardq._cli.workflow import workflow as workflow_command


@click.group(
    cls=RootGroup,
    commands=[
        worker_command,
        workflow_command,
        schema_command,
        apply_command,
        push_command,
        outbox_command,
        celery_command,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.option("--target", metavar="ADDRS", help="The routers.")
def main(target: str | None) -> None:
    """Run shardq workers. The other commands come with the full package, shardq."""
