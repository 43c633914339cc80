from typing import Any

from django.db import migrations, models
from django.db.migrations.state import ProjectState

from shardq._client.outbox import schema

_CALLS = migrations.CreateModel(
    "Outbox",
    [
        ("id", models.BigAutoField(primary_key=True)),
        # New, held or refused.
        ("state", models.SmallIntegerField()),
        # The queue, or @ and the topic.
        ("destination", models.CharField(max_length=129)),
        ("destination_digest", models.CharField(max_length=32)),
        # Of the group, or else the key.
        ("subject_digest", models.CharField(max_length=32)),
        # JSON, in ASCII, so the database's character set does not matter.
        ("arguments", models.TextField()),
        ("payload", models.BinaryField()),
        # The bytes of the two.
        ("weight", models.IntegerField()),
        ("create_time", models.BigIntegerField()),
        ("reason", models.TextField()),
    ],
    {
        "db_table": "shardq_outbox",
        "indexes": [
            models.Index(fields=["state", "id"], name="shardq_outbox_by_id"),
            models.Index(
                fields=["state", "destination_digest", "id"], name="shardq_outbox_by_queue"
            ),
            models.Index(fields=["state", "subject_digest"], name="shardq_outbox_by_subject"),
        ],
    },
)
# One row: the lease of the relay that may forward.
_RELAY = migrations.CreateModel(
    "Relay",
    [
        ("id", models.IntegerField(primary_key=True)),
        ("holder", models.TextField()),
        ("trouble", models.TextField()),
        ("term", models.BigIntegerField()),
        ("expire_time", models.BigIntegerField()),
        ("forwarded", models.BigIntegerField()),
        ("dropped", models.BigIntegerField()),
    ],
    {"db_table": "shardq_outbox_relay"},
)
_FIRST_LEASE = """
    INSERT INTO shardq_outbox_relay SELECT 1, '', '', 0, 0, 0, 0
    FROM (SELECT count(*) AS leases FROM shardq_outbox_relay) present WHERE leases = 0
"""


class CreateOutbox(migrations.RunSQL):
    """In every database that is migrated, as Django's own table of migrations is.

    Routers place models, and an outbox belongs wherever there are transactions. Going back keeps
    it, since calls may be waiting there.
    """

    def __init__(self) -> None:
        super().__init__(migrations.RunSQL.noop, migrations.RunSQL.noop)

    def database_forwards(self, app_label: str, schema_editor: Any, *states: Any) -> None:
        if schema_editor.connection.vendor == "postgresql":
            schema_editor.execute(schema.script(2), params=None)
            return
        # The tables are no models of the project's, so dumpdata and flush leave them alone.
        state, tables = ProjectState(), schema_editor.connection.introspection.table_names()
        for operation in (_CALLS, _RELAY):
            operation.state_forwards(app_label, state)
            if operation.options["db_table"] not in tables:
                schema_editor.create_model(state.apps.get_model(app_label, operation.name))
        schema_editor.execute(_FIRST_LEASE)


class Migration(migrations.Migration):
    # MySQL cannot create a table in a transaction.
    atomic = False
    dependencies = (("shardq", "0001_outbox"),)
    operations = (CreateOutbox(),)
