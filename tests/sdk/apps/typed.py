"""Only type-checked. A checker must reject the marked lines, and no others."""

from dataclasses import dataclass
from typing import assert_type

import shardq

worker = shardq.Worker()


@dataclass
class Receipt:
    total: int


@worker.task("mail.send", max_attempts=4, concurrency=8, executor="process")
def send(to: str, copies: int = 1) -> Receipt:
    return Receipt(copies)


@worker.task("count")
async def count(text: str) -> int:
    return len(text)


@worker.task
def bare(flag: bool) -> str:
    return shardq.current_task().key


@worker.task
async def bare_async() -> float:
    return 1.5


async def use() -> None:
    assert_type(send("a"), Receipt)
    assert_type(send.enqueue("a", copies=2), shardq.TaskHandle[Receipt])
    assert_type(send.options(key="k", delay=60).enqueue(to="a").result(timeout=5), Receipt)
    assert_type(await count("a"), int)
    assert_type(count.enqueue("a").result(), int)
    assert_type(await (await count.enqueue_async("a")).result_async(), int)
    assert_type(bare.handle("k").result(), str)
    assert_type(bare_async.enqueue().result(), float)
    assert_type(bare.new_task(True), shardq.NewTask)

    send(1)  # wrong
    send.enqueue()  # wrong
    send.enqueue("a", copies="2")  # wrong
    send.enqueue("a", key="k")  # wrong
    send.options(kye="k")  # wrong
    send.options(delay="soon")  # wrong
    send.options(key="k").enqueue(1)  # wrong
    await count.enqueue_async(1)  # wrong
    print(send.enqueue("a").result().subtotal)  # wrong
    bare.enqueue("yes")  # wrong
    worker.task("q", executor="fibre")  # wrong


@worker.workflow("order", max_attempts=3)
async def order(flow: shardq.Flow, number: int) -> str:
    assert_type(await flow.run(send, "a", copies=2), Receipt)
    assert_type(await flow.run(count.options(max_attempts=3), "a"), int)
    assert_type(await flow.run(inner), bool)
    assert_type(await flow.map(send, ["a"]), list[Receipt])
    assert_type(await flow.all(flow.run(count, "a"), flow.run(bare, True)), tuple[int, str])
    assert_type(await flow.all(*[flow.run(count, each) for each in "ab"]), tuple[int, ...])
    assert_type(await flow.any(flow.run(count, "a"), flow.sleep(5)), int | None)
    assert_type(await flow.signal("paid", timeout=5, data_type=Receipt), Receipt)
    assert_type(await flow.once(lambda: 1.5), float)
    assert_type(await flow.once(bare_async), float)
    assert_type(order.options(key="k").enqueue(81).result(), str)
    await flow.run("queue", {"any": "payload"}, key="k")

    await flow.run(send, 1)  # wrong
    await flow.run(order)  # wrong
    await flow.map(count, [1])  # wrong
    await flow.all(count("a"))  # wrong
    order.enqueue("81")  # wrong
    return flow.run(bare, True)  # wrong


@worker.workflow
async def inner(flow: shardq.Flow) -> bool:
    return True
