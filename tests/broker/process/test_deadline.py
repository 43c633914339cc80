import asyncio
import time

from shardq_broker.turn.deadline import Deadline


def seconds_until_reached(*settings):
    async def run():
        reached = asyncio.Event()
        deadline, began = Deadline(reached.set), time.monotonic()
        for seconds in settings:
            deadline.clear() if seconds is None else deadline.set(seconds)
        await asyncio.wait_for(reached.wait(), 30)
        return time.monotonic() - began

    return asyncio.run(run())


def test_a_deadline_that_is_put_off_is_not_early():
    assert seconds_until_reached(0.001, 0.05) >= 0.05
    assert seconds_until_reached(0.001, None, 0.05) >= 0.05


def test_a_deadline_can_be_brought_forward():
    assert seconds_until_reached(3600, 0.01) >= 0.01
