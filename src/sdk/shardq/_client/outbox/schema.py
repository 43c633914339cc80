"""The outbox's schema. It lives in users' databases, so a released migration never changes.

A new version is a new file in `migrations/`, and a Django migration that asks for it. It must keep
the functions that older clients call.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from shardq.errors import FailedPrecondition

_MIGRATIONS = ("001_initial.sql", "002_large_payloads.sql")
VERSION = len(_MIGRATIONS)

# One statement, so that it is atomic in any tool and through any pooler.
_SCRIPT = """\
-- shardq's outbox, version {version}. Running this again changes nothing.
DO $shardq$
BEGIN
PERFORM pg_advisory_xact_lock(hashtext('shardq.outbox'));
IF to_regnamespace('shardq') IS NULL THEN
    CREATE SCHEMA shardq;
END IF;
IF to_regclass('shardq.outbox_version') IS NULL THEN
    CREATE TABLE shardq.outbox_version (version integer PRIMARY KEY);
END IF;
{steps}
END
$shardq$;
"""
_STEP = """
IF NOT EXISTS (SELECT FROM shardq.outbox_version WHERE version = {version}) THEN

{statements}
INSERT INTO shardq.outbox_version VALUES ({version});
END IF;
"""

_MISSING = (
    "this database has no outbox; create it with `shardq outbox init`, or in Django with "
    "`manage.py migrate`"
)
# No such schema, table or function.
_MISSING_STATES = ("3F000", "42P01", "42883")


def script(version: int = VERSION) -> str:
    """Brings a database of any earlier version, or of none, to this one."""
    # Programs that only enqueue do not pay for importing this.
    from importlib.resources import files

    folder = files("shardq._client.outbox") / "migrations"
    steps = [
        _STEP.format(version=number, statements=(folder / name).read_text("utf-8"))
        for number, name in enumerate(_MIGRATIONS[:version], 1)
    ]
    return _SCRIPT.format(version=version, steps="".join(steps))


def check_version(version: int) -> None:
    """A relay must know every kind of call that the database can hold. An earlier version
    differs only in the calls that it accepts, so a relay serves it too."""
    if not 0 < version <= VERSION:
        way_out = "upgrade shardq" if version > VERSION else "run `shardq outbox init`"
        raise FailedPrecondition(
            f"the outbox has version {version}, and this shardq needs {VERSION}; {way_out}"
        )


def state_of(error: BaseException) -> str:
    """Its SQLSTATE, or "". Django and SQLAlchemy raise their own errors from the driver's."""
    errors, names = (error, error.__cause__), ("sqlstate", "pgcode")
    return next(filter(None, (getattr(each, name, "") for each in errors for name in names)), "")


@contextmanager
def explaining_its_absence() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if state_of(error) in _MISSING_STATES:
            raise FailedPrecondition(_MISSING) from error
        raise
