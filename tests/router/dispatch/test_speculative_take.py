"""The take that goes along with a single task. Its effect is timing, so the link is a mock."""

import asyncio
from unittest.mock import MagicMock

from shardq.v1.task_pb2 import NewTask
from shardq_cluster.v1.link_pb2 import Reply, Take
from shardq_router.dispatch.dispatcher import Dispatcher


def test_no_take_is_guessed_while_a_shard_owes_an_answer(monkeypatch):
    monkeypatch.setattr("shardq_router.dispatch.dispatcher._FAST_SHARD_SECONDS", 3600)
    shards, link, tasks = MagicMock(), MagicMock(), MagicMock()
    shards.topology.owners.__getitem__.return_value = "a"
    shards.topology.leaders = {"a": link}
    tasks.start.side_effect = lambda _, coroutine: coroutine.close()
    dispatcher = Dispatcher(shards, tasks)

    def guesses():
        dispatcher.matcher = MagicMock()
        dispatcher.expect(bytes(16), NewTask(queue="q"))
        return dispatcher.matcher.expect.called

    async def scenario():
        assert guesses()
        dispatcher.take(MagicMock(shard="a", queue="q", rank=0, tasks=1), Take(), None, MagicMock())
        assert not guesses()
        _, on_reply = link.send.call_args.args
        on_reply(Reply(id=1))
        assert guesses()

    asyncio.run(scenario())
