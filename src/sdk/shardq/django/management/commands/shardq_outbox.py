"""`manage.py shardq_outbox`: `shardq outbox` for any of a Django project's databases."""

from argparse import ArgumentParser
from typing import Any

import click
from django.core.management.base import BaseCommand, CommandError
from django.db import connections

from shardq._cli.outbox import ask_before_discarding_all, change_refused, check_choice, describe
from shardq._client.outbox.django import databases
from shardq._relay.django import store_for
from shardq.errors import FailedPrecondition


class Command(BaseCommand):
    help = "Shows an outbox's backlog, or retries or discards its refused calls."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_argument
        add("action", choices=("status", "retry", "discard"))
        add(
            "ids", nargs="*", type=int, metavar="ID", help="Of refused calls, as status shows them."
        )
        add("--all", action="store_true", help="Every refused call.")
        add("--yes", action="store_true", help="Do not ask before discarding all.")
        add("--json", action="store_true", help="Print the status as JSON.")
        add("--database", choices=tuple(connections), default=databases.main_alias())

    def handle(self, *_: object, **options: Any) -> None:
        connection, ids = connections[options["database"]], tuple(options["ids"])
        try:
            databases.require_outbox(connection)
            store = store_for(connection)
            if options["action"] == "status":
                self.stdout.write(describe(store, options["json"], "manage.py shardq_worker"))
            else:
                check_choice(ids, options["all"])
                if options["action"] == "discard" and options["all"]:
                    ask_before_discarding_all(store, options["yes"])
                change_refused(store, options["action"], ids, options["all"], self.stdout.write)
        except FailedPrecondition as error:
            raise CommandError(str(error), returncode=2) from None
        except click.Abort:
            raise CommandError("Nothing was changed.") from None
        except click.ClickException as error:
            raise CommandError(error.message, returncode=error.exit_code) from None
