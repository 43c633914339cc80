"""Writing calls on the application's own connection, whichever library made it."""

from typing import Any, ClassVar

from shardq._client.outbox import schema
from shardq._client.outbox.calls import Call, InvalidCall, encode_calls

# One statement with no state in the session, so any pooler will do.
ADD = "SELECT shardq._add_all({}) AS answer"
_IDLE = 0
# While a test has the kit: Django's databases that it has enqueued in, and their last ids before.
written_in_test: dict[str, int] | None = None


class Driver:
    """A subclass has one or both of `ask` and `ask_async`."""

    blocks: ClassVar[bool] = True
    awaits: ClassVar[bool] = False

    def __init__(self, connection: Any) -> None:
        self._connection = connection

    def write(self, calls: list[Call]) -> None:
        with schema.explaining_its_absence():
            _raise_problem(self.ask(ADD, encode_calls(calls)))

    async def write_async(self, calls: list[Call]) -> None:
        with schema.explaining_its_absence():
            _raise_problem(await self.ask_async(ADD, encode_calls(calls)))

    def ask(self, statement: str, argument: str) -> Any:
        """The statement has `{}` for its argument, and gives one value, named `answer`."""
        raise NotImplementedError

    async def ask_async(self, statement: str, argument: str) -> Any:
        raise NotImplementedError

    def pending_commit(self) -> Any:
        """The method that commits the transaction that `ask` would begin, if it would."""
        connection = self._connection
        is_idle = not connection.autocommit and connection.info.transaction_status == _IDLE
        return connection.commit if is_idle else None


class Psycopg(Driver):
    def ask(self, statement: str, argument: str) -> Any:
        with _plain_cursor(self._connection, "Cursor") as cursor:
            return cursor.execute(statement.format("%s"), [argument], prepare=False).fetchone()[0]


class AsyncPsycopg(Driver):
    blocks, awaits = False, True

    async def ask_async(self, statement: str, argument: str) -> Any:
        async with _plain_cursor(self._connection, "AsyncCursor") as cursor:
            await cursor.execute(statement.format("%s"), [argument], prepare=False)
            return (await cursor.fetchone())[0]


def _plain_cursor(connection: Any, kind: str) -> Any:
    """Whatever cursors and rows the application has chosen."""
    import psycopg

    return getattr(psycopg, kind)(connection, row_factory=psycopg.rows.tuple_row)


class Psycopg2(Driver):
    def ask(self, statement: str, argument: str) -> Any:
        with self._connection.cursor() as cursor:
            cursor.execute(statement.format("%s"), [argument])
            row = cursor.fetchone()
        return row["answer"] if isinstance(row, dict) else row[0]


class Asyncpg(Driver):
    blocks, awaits = False, True

    async def ask_async(self, statement: str, argument: str) -> Any:
        return await self._connection.fetchval(statement.format("$1"), argument)

    def pending_commit(self) -> Any:
        return None


def _raise_problem(answer: str | None) -> None:
    if answer is not None:
        index, _, problem = answer.partition(" ")
        error = InvalidCall(problem)
        error.index = int(index)
        raise error


class PresentTransaction:
    """As a task's `within`: whichever connection is in a transaction when it is enqueued."""

    def find(self, queue: str, subject: str) -> Any:
        """None if the call goes straight to the cluster. `subject` is its group, or its key."""
        raise NotImplementedError

    async def find_async(self, queue: str, subject: str) -> Any:
        raise NotImplementedError
