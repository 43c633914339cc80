"""The commands for a queue's tenants and their limits."""

from typing import Any

import click
from google.protobuf.field_mask_pb2 import FieldMask

from shardq.v1 import admin_service_pb2 as admin
from shardq_cli import options
from shardq_cli.cli import Cli, client_command
from shardq_cli.queue_options import tenant_limits, update_of
from shardq_cli.showing.json_output import print_json
from shardq_cli.showing.text import note
from shardq_cli.showing.values import word
from shardq_cluster.values.typed_times import rough_span

_LIMITS = [name.replace("_", "-") for name in admin.TenantLimits.DESCRIPTOR.fields_by_name]

tenant_name = options.together(click.argument("queue"), click.argument("name", type=options.TEXT))


@client_command()
@click.argument("queue")
@click.option("--tenant", type=options.TEXT, help="Only this one, even if it has nothing.")
@options.limit
def tenants(cli: Cli, queue: str, tenant: str | None, limit: int | None) -> None:
    """List a queue's tenants, those with the most due tasks first."""
    # A script takes each name for a tenant's.
    request = admin.ListTenantsRequest(queue=queue, tenant=tenant or "")
    request.include_without_tenant = not cli.json
    cli.show_listing(request, "tenants", _row, limit)


def _row(found: admin.Tenant) -> dict[str, str]:
    row = {"tenant": found.name or "(none)"}
    row |= {name: word(found, name) for name in ("pending", "due", "leased", "parked", "dead")}
    for name in ("pending", "due"):
        row[name] += "+" * found.counts_are_lower_bounds
    overdue = found.HasField("oldest_due_age")
    row["oldest due"] = rough_span(found.oldest_due_age.ToTimedelta()) if overdue else ""
    for name in ("weight", "rate_limit", "burst", "max_leased"):
        row[name.replace("_", " ")] = word(found.limits, name)
    return row | {"blocked by": word(found, "blocked_by")}


@click.group()
def tenant() -> None:
    """Limit, pause or resume one tenant of a queue."""


@client_command("set", parent=tenant)
@tenant_name
@tenant_limits
@click.option(
    "--reset",
    type=click.Choice(_LIMITS),
    multiple=True,
    help="Return a limit to the queue's per-tenant value. May be repeated.",
)
def set_limits(cli: Cli, queue: str, name: str, reset: tuple[str, ...], **typed: Any) -> None:
    """Override the queue's per-tenant limits for one tenant.

    Limits that are not named keep their values.

    \b
    shardq tenant set hooks acme --weight 3 --reset rate-limit
    """
    resets = [text.replace("-", "_") for text in reset]
    changes, mask = update_of(admin.TenantLimits.DESCRIPTOR, typed, resets, "limit")
    updated = cli.ask(
        admin.UpdateTenantRequest(queue=queue, tenant=name, limits=changes, update_mask=mask)
    )
    if cli.json:
        print_json(updated)
    else:
        cli.show(updated.limits)


@client_command(parent=tenant)
@tenant_name
def pause(cli: Cli, queue: str, name: str) -> None:
    """Stop delivering a tenant's tasks; the queue still accepts them."""
    cli.confirm(_set_paused(cli, queue, name, True), f"Paused {name} in {queue}.")
    listing = cli.ask(admin.ListTenantsRequest(queue=queue, tenant=name))
    has_tasks = any(it.pending or it.leased or it.parked or it.dead for it in listing.tenants)
    if not (has_tasks or listing.unreachable_shards):
        note(f"No task of {name} waits or runs there. Check the name.")


@client_command(parent=tenant)
@tenant_name
def resume(cli: Cli, queue: str, name: str) -> None:
    """Deliver a paused tenant's tasks again."""
    cli.confirm(_set_paused(cli, queue, name, False), f"Resumed {name} in {queue}.")


def _set_paused(cli: Cli, queue: str, name: str, paused: bool) -> Any:
    # This also fails on a mistyped queue, which the update would create.
    default = cli.ask(admin.GetQueueRequest(name=queue)).queue.per_tenant
    # A resumed tenant keeps no override that it does not need.
    limits = admin.TenantLimits(paused=paused if paused or default.paused else None)
    mask = FieldMask(paths=["paused"])
    return cli.ask(
        admin.UpdateTenantRequest(queue=queue, tenant=name, limits=limits, update_mask=mask)
    )
