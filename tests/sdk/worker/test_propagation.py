"""Context variables that travel with tasks."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context

import pytest

import shardq
from shardq import NewTask, Step
from tests.support.waiting import eventually

request_id = ContextVar("request_id", default="unset")
PROPAGATE = {"request-id": request_id}


@pytest.fixture
def client(cluster):
    with shardq.Client(cluster.target, propagate=PROPAGATE) as made:
        yield made


def in_request(name, call, *arguments, **options):
    context = copy_context()
    context.run(request_id.set, name)
    return context.run(call, *arguments, **options)


def test_every_way_to_enqueue_stamps_it(client, queue):
    client.update_queue(queue, topics=[queue])
    reused = NewTask(queue, key="many")

    def enqueue():
        client.enqueue(queue, key="one")
        client.enqueue(queue, key="own", headers={"request-id": "mine"})
        client.enqueue_many([reused])
        client.publish(queue, key="published")
        client.start_chain([Step(queue)])

    in_request("r1", enqueue)
    client.enqueue(queue, key="outside")
    tasks = eventually(lambda: len(found := list(client.list_tasks(queue))) == 6 and found)
    headers = {task.key: task.headers.get("request-id") for task in tasks}
    assert (headers.pop("own"), headers.pop("outside")) == ("mine", None)
    assert set(headers.values()) == {"r1"} and not reused.message.headers


@pytest.mark.parametrize("kind", ["def", "async", "process"])
def test_a_handler_sees_only_its_own_tasks_value(client, worker, queue, kind):
    def read(task):
        seen = request_id.get()
        request_id.set("left behind")
        return seen

    async def read_async(task):
        return read(task)

    executor = "process" if kind == "process" else "thread"
    worker.handler(queue, executor=executor)(read_async if kind == "async" else read)
    with ThreadPoolExecutor() as threads:
        run = threads.submit(in_request, "the worker's own", worker.run)
        try:
            assert in_request("r1", client.call, queue) == "r1"
            assert client.call(queue) == "unset"
        finally:
            worker.stop()
    run.result()


def test_steps_follow_ups_and_child_chains_carry_it_on(client, worker, start, queue):
    @worker.task(f"{queue}.last")
    def last() -> str:
        return request_id.get()

    @worker.task(f"{queue}.step", executor="process")
    def step() -> str:
        child = client.run_child_chain(shardq.current_task(), [Step(last.queue, name="it")])
        return shardq.Done(child.results["it"], follow_ups=[last.options(key="next").new_task()])

    @worker.workflow(queue)
    async def order(flow) -> list[str]:
        await flow.sleep(0)
        return [await flow.run(step), await flow.run(last)]

    start(worker)
    assert in_request("r1", order.enqueue).result(60) == ["r1", "r1"]
    eventually(lambda: list(client.list_tasks(last.queue, key="next")))
    assert last.handle("next").result(60) == "r1"


@pytest.mark.parametrize(("ids", "shared"), [("aa", "a"), ("ab", "unset")])
def test_a_batch_has_what_all_agree_on_and_follow_ups_their_own(
    client, worker, start, queue, ids, shared
):
    @worker.handler(queue, batch_size=2, batch_wait=60)
    def both(tasks):
        return shardq.Done(follow_ups=[NewTask(f"{queue}.next", request_id.get())])

    for name in ids:
        in_request(name, client.enqueue, queue)
    start(worker)
    made = eventually(lambda: len(found := list(client.list_tasks(f"{queue}.next"))) == 2 and found)
    assert sorted((task.headers["request-id"], task.payload) for task in made) == [
        (name, shared) for name in ids
    ]


@pytest.mark.parametrize("through", ["settle", "stream"])
def test_follow_ups_carry_it_on_without_a_worker(client, queue, through):
    in_request("r1", client.enqueue, queue, key="stamped")
    client.enqueue(queue, key="bare")

    def settle(task):
        done = shardq.Done(follow_ups=[NewTask(f"{queue}.next", key=task.key)])
        stream.settle(task, done) if through == "stream" else client.settle({task: done})

    with shardq.TaskStream(client, queue, max_held=2) as stream:
        tasks = []
        eventually(lambda: tasks.extend(stream.receive(wait=1)) or len(tasks) == 2)
        for task in tasks:
            in_request("the consumer's", settle, task)
    found = eventually(lambda: len(it := list(client.list_tasks(f"{queue}.next"))) == 2 and it)
    headers = {task.key: task.headers.get("request-id") for task in found}
    assert headers == {"stamped": "r1", "bare": "the consumer's"}


def test_a_worker_takes_an_async_client(cluster, queue):
    client = shardq.AsyncClient(cluster.target, propagate=PROPAGATE)
    worker = shardq.Worker(client)

    @worker.task(queue)
    def read() -> str:
        return request_id.get()

    async def main():
        async with client, shardq.Lifespan(worker):
            request_id.set("r1")
            handle = await read.enqueue_async()
            assert await handle.result_async(60) == await client.call(queue) == "r1"

    asyncio.run(main())


def test_mistakes_are_named(client, queue):
    with pytest.raises(shardq.InvalidArgument, match="to ContextVars"):
        shardq.Client(propagate={"request-id": "r1"})
    with pytest.raises(shardq.InvalidArgument, match="'request_id' holds a"):
        in_request(81, client.enqueue, queue)
