"""Failover, repeats and levels, and workers that crash or are told twice to stop."""

import signal
from itertools import count, islice

import pytest

import shardq
from shardq.v1.task_pb2 import TASK_STATE_DEAD, TASK_STATE_DONE, TASK_STATE_PENDING, NewTask
from shardq_cluster.config.placement import wanted_owners
from shardq_cluster.format.identity import slot_for
from tests.scenarios.chaos import verdict
from tests.scenarios.chaos.history import SECOND, History
from tests.scenarios.chaos.run import run
from tests.scenarios.chaos.test_short_run import each_while_tasks_flow
from tests.scenarios.clients.conftest import finished, logged
from tests.sdk.transport.servers import FakeRouter
from tests.support.cluster import free_address
from tests.support.proxy import Proxy
from tests.support.waiting import eventually


@pytest.fixture
def fake():
    """It serves only the plain method names, as the previous release does."""
    router = FakeRouter()
    yield router
    router.stop()


def test_calls_pass_over_routers_that_are_away_unready_or_older(node, cluster, fake):
    unready = FakeRouter()
    unready.set_health("NOT_SERVING")
    try:
        # A client starts at any of its routers.
        program = """
            for (const n of range(12)) {
              const { key } = await new Client(process.env.REAL).enqueue(queue, n);
              const { state } = await new Client(process.env.SOME).get(queue, key);
              say([state, (await new Client(process.env.ALL).cancel(queue, key)).state]);
            }"""
        some = f"{free_address()},{unready.address},{cluster.target}"
        said = node.run(program, REAL=cluster.target, SOME=some, ALL=f"{fake.address},{some}")
    finally:
        unready.stop()
    assert said == [["pending", "cancelled"]] * 12 and not unready.calls


def test_an_older_router_refuses_and_a_call_that_is_unsafe_is_sent_once(node, fake):
    fake.mood = "unavailable"
    program = """
        await client.cancel(queue, "k").catch(({ reason }) => say(reason));
        const keyless = { task: { queue, payload: Buffer.from("once") } };
        await client.rpc("Call", keyless).catch(({ reason }) => say(reason));"""
    assert node.run(program, SHARDQ_TARGET=fake.address) == ["UPGRADE_NEEDED", "UNAVAILABLE"]
    assert fake.calls == ["once"]


def test_a_change_whose_answer_is_lost_applies_once(node, cluster, client, queue):
    client.enqueue(queue, key="flow")
    with Proxy(cluster.target) as proxy:
        child = node.start(
            """
            import { once } from "node:events";
            await client.get(queue, "flow");
            const told = once(process, "SIGUSR2"), alive = setInterval(() => {}, 1000);
            say("connected");
            await told;
            clearInterval(alive);
            const [{ outcome }] = await Promise.all([
              client.enqueue(queue, 1, { key: "k" }),
              client.signal(queue, "flow", 1, { name: "paid" }),
            ]);
            say(outcome);""",
            SHARDQ_TARGET=proxy.address,
        )
        logged(child, "connected")
        proxy.stall(requests=False)
        child.process.send_signal(signal.SIGUSR2)
        eventually(
            lambda: client.list_steps(queue, "flow") and len([*client.list_tasks(queue)]) > 1
        )
        proxy.reset()
        proxy.heal()
        assert child.process.wait(60) == 0
    assert child.output()[-1] == '"created"' and len(client.list_steps(queue, "flow")) == 1


def test_a_wait_leaves_a_router_that_goes_silent(node, cluster, client, queue):
    with Proxy(cluster.target) as one, Proxy(cluster.target) as other:
        program = """
            const handle = await client.enqueue(queue, 1, { key: "k" });
            say("connected");
            say((await handle.wait()).state);"""
        child = node.start(program, SHARDQ_TARGET=f"{one.address},{other.address}")
        logged(child, "connected")
        (one if one.connections else other).stall()
        client.cancel(queue, "k")
        assert child.process.wait(60) == 0 and child.output()[-1] == '"cancelled"'


def test_an_enqueue_that_gets_no_answer_gives_its_key(node):
    program = """
        const error = await new Client({ timeout: 500 }).enqueue(queue, 1).catch((it) => it);
        say([error.name, error.key.length > 0, error.stack.includes("[eval")]);"""
    assert node.run(program, SHARDQ_TARGET=free_address()) == [["Unavailable", True, True]]


def test_a_second_signal_hands_back_what_runs(node, api, queue):
    api.enqueue(queue, "k")
    child = node.start("""
        await new Worker(client, { grace: Infinity }).handle(queue, (_, { signal }) => {
          say("began");
          return sleep(3_600_000, null, { signal });
        }).run();""")
    for line in "began", "stopping":
        logged(child, line)
        child.process.terminate()
    assert child.process.wait(30) == 0
    task = api.get(queue, "k")
    assert (task.state, task.attempt) == (TASK_STATE_PENDING, 0)


def test_a_task_that_kills_its_workers_takes_no_neighbour_with_it(node, api, queue):
    api.configure(queue, max_attempts=2, min_backoff={"nanos": 1}, max_backoff={"nanos": 1})
    for key in "a", "poison", "z":
        api.enqueue(queue, key)
    program = """
        await new Worker(client).handle(queue, { concurrency: 3, lease: "4s" }, async (_, task) => {
          await sleep(task.key === "poison" ? 100 : task.attempt === 1 ? 60_000 : 300);
          if (task.key === "poison") process.kill(process.pid, "SIGKILL");
        }).run();"""
    assert node.start(program).process.wait(60) == -signal.SIGKILL
    eventually(lambda: api.stats(queue).due == 3)
    assert node.start(program).process.wait(60) == -signal.SIGKILL
    node.start(program)
    states = [finished(api, queue, key).state for key in ("a", "poison", "z")]
    assert states == [TASK_STATE_DONE, TASK_STATE_DEAD, TASK_STATE_DONE]


def keys_on(shard):
    owners = wanted_owners({"a": 1, "b": 1})
    return (key for number in count() if owners[slot_for(key := f"k{number}")] == shard)


def test_output_for_a_shard_that_is_down_holds_up_no_other_task(node, make_cluster, queue):
    own, stranded, healthy = make_cluster(), next(keys_on("a")), next(keys_on("b"))
    own.api.enqueue(queue, stranded)
    program = """
        import { once } from "node:events";
        const told = once(process, "SIGUSR2");
        await new Worker(client).handle(queue, { lease: "5m" }, async (_, task) => {
          say("began");
          await told;
          await task.emit(task.key);
        }).run();"""
    child = node.start(program, SHARDQ_TARGET=own.target)
    logged(child, "began")
    own.brokers["a"].kill()
    child.process.send_signal(signal.SIGUSR2)
    own.api.enqueue(queue, healthy)
    assert finished(own.api, queue, healthy).state == TASK_STATE_DONE
    logged(child, "cannot store some output yet")
    own.brokers["a"].start()
    with shardq.Client(own.target) as client:
        assert client.wait(queue, stranded, timeout=60).attempt == 1
        assert [item.value for item in client.stream_output(queue, stranded)] == [stranded]


def test_a_shard_that_is_down_costs_no_lease_in_a_later_request(node, make_cluster, queue):
    """A request has 2,000 extensions. The router keeps the first for longer than a lease."""
    own, healthy = make_cluster(), [*islice(keys_on("b"), 2100)]
    own.api.enqueue(queue, next(keys_on("a")))
    program = """
        await new Worker(client).handle(queue, { concurrency: 2101, lease: "4s" }, () => {
          return new Promise(() => {});
        }).run();"""
    node.start(program, SHARDQ_TARGET=own.target)
    eventually(lambda: own.api.stats(queue).leased)
    own.api.enqueue_all([NewTask(queue=queue, key=key) for key in healthy])
    eventually(lambda: own.api.stats(queue).leased == 2101)
    own.brokers["a"].kill()
    first = own.api.get(queue, healthy[-1]).lease_expire_time.seconds

    def is_extended():
        tasks = [own.api.get(queue, key) for key in healthy[::50]]
        assert all(task.lease_expire_time.seconds > first + 3 for task in tasks)
        return tasks

    assert {task.attempt for task in eventually(is_extended)} == {1}


@pytest.mark.timeout(900)
def test_a_short_fault_run_breaks_no_guarantee(tmp_path):
    rounds = [["kill router", "kill worker"], ["cut link to router", "kill broker"]]
    kinds = [name for together in rounds for name in together]
    flowing = each_while_tasks_flow(rounds, tmp_path / "history")
    folder = run(tmp_path, flowing, kinds, 7, 1000, longest_wait=10 * SECOND, typescript=True)
    history = History.read(folder)
    assert verdict.violations(history) == {}
    assert verdict.counts(history)["tasks completed in TypeScript"]
