"""The client and the worker, through each proxy as it comes."""

from collections import Counter
from contextlib import ExitStack

import pytest

from tests.scenarios.clients.conftest import logged
from tests.scenarios.proxies import proxies
from tests.scenarios.proxies.proxies import nginx, traefik
from tests.support.waiting import eventually

each_proxy = pytest.mark.parametrize("proxy", [nginx, traefik])


@pytest.fixture
def behind(cluster, tmp_path):
    """Starts a proxy, and returns the variables that lead a program through it."""
    with ExitStack() as stack:

        def behind(proxy, *arguments, folder=tmp_path):
            address = stack.enter_context(proxy(folder, cluster.target, *arguments))
            return {"SHARDQ_TARGET": address}

        yield behind


def ends(client, queue):
    return Counter((task.state, task.attempt) for task in client.list_tasks(queue))


@each_proxy
def test_large_batches_and_results_pass(behind, proxy, node, client, queue):
    said = node.run(
        """
        const large = "x".repeat(100_000);
        say(await client.enqueueMany(range(30).map(() => newTask(queue, large))));
        const handles = await Promise.all(range(30).map(() => client.enqueue(queue, large)));
        say([...new Set(handles.map(({ outcome }) => outcome))]);
        const worker = new Worker(client);
        worker.handleBatch(queue, { batchSize: 60, batchWait: "1h" }, (tasks) => {
          worker.stop();
          for (const task of tasks) task.emit(large);
          return tasks.map(({ input }) => input);
        });
        console.info = () => {};
        await worker.run();
        for await (const { value } of handles[0].stream()) say(value === large);""",
        **behind(proxy),
    )
    assert said == [{"created": 30, "duplicate": 0, "replaced": 0}, ["created"], True]
    assert ends(client, queue) == {("done", 1): 60}


def test_one_item_that_is_too_large_names_the_limit(behind, node, client, queue):
    for key in "a", "large", "z":
        client.enqueue(queue, key=key)
    child = node.start(
        """
        const largest = "x".repeat(2 ** 20 - 2);
        await client.enqueue(queue, largest).catch(({ reason, message }) => say([reason, message]));
        await new Worker(client).handleBatch(queue, { batchSize: 3 }, (tasks) =>
          tasks.map(({ key }) => (key === "large" ? largest : ""))).run();""",
        **behind(nginx),
    )
    eventually(lambda: ends(client, queue) == {("done", 1): 2, ("dead", 1): 1})
    assert "client_max_body_size" in client.get(queue, "large").last_error
    assert "REQUEST_TOO_LARGE" in child.output()[0] and "client_max_body_size" in child.output()[0]


def test_traffic_outlasts_the_age_at_which_requests_are_cut(
    behind, node, client, queue, tmp_path, monkeypatch
):
    # Just above the age at which a worker renews its stream.
    monkeypatch.setattr(proxies, "PATIENCE_SECONDS", 14)
    program = f"""
        await client.rpc("GetCluster", {{}});  // This waits for the proxy's start.
        const idle = `${{queue}}.idle`;
        const until = Date.now() + 1000 * {proxies.PATIENCE_SECONDS + 2};
        const worker = new Worker(client);
        worker.handle(queue, {{ concurrency: 8 }}, () => {{}});
        worker.handle(idle, () => sleep(until - Date.now(), true));
        const running = worker.run();
        const waiting = client.call(idle, 1, {{ timeout: "60s" }});
        while (Date.now() < until) await sleep(20, await client.call(queue, 1));
        say({{ waited: await waiting }});
        worker.stop();
        await running;"""
    children = {}
    for proxy in nginx, traefik:
        own = f"{queue}.{proxy.__name__}"
        (tmp_path / own).mkdir()
        children[own] = node.start(program, QUEUE=own, **behind(proxy, folder=tmp_path / own))
    for own, child in children.items():
        assert child.process.wait(90) == 0 and '{"waited":true}' in child.output()
        assert "reconnecting" not in "".join(child.output())
        assert set(ends(client, own)) == {("done", 1)}


@each_proxy
def test_calls_outlive_the_router_behind_it(behind, proxy, cluster, node, client, queue):
    child = node.start(
        """
        const worker = new Worker(client).handle(queue, async (_, { attempt }) => {
          say("began");
          await client.wait(`${queue}.gate`, "k");
          return attempt;
        });
        await client.enqueue(`${queue}.gate`, 1, { key: "k" });
        const running = worker.run();
        say({ attempt: await client.call(queue, 1, { timeout: "90s" }) });
        worker.stop();
        await running;""",
        **behind(proxy),
    )
    logged(child, "began")
    cluster.routers[0].restart()
    cluster.wait_until_ready()
    client.cancel(f"{queue}.gate", "k")
    assert child.process.wait(60) == 0 and '{"attempt":1}' in child.output()


@pytest.mark.parametrize(
    "setting", ["mirror /copy;", "keepalive_timeout 0;"], ids=["buffering", "one call"]
)
def test_nginx_may_buffer_requests_or_take_one_call_on_a_connection(
    behind, node, client, queue, setting
):
    node.run(
        """
        const handles = await Promise.all(range(50).map((n) => client.enqueue(queue, n)));
        await Promise.all(handles.map((handle) => handle.get()));
        for (const n of range(10)) handles.push(await client.enqueue(queue, n));
        console.info = () => {};
        const worker = new Worker(client).handle(queue, { concurrency: 4 }, () => {});
        const running = worker.run();
        await Promise.all(handles.map((handle) => handle.result()));
        worker.stop();
        await running;""",
        **behind(nginx, setting),
    )
    assert ends(client, queue) == {("done", 1): 60}


def test_more_waits_than_a_connection_holds_block_no_other_call(behind, node):
    program = """
        const handle = await client.enqueue(queue, 1);
        const waits = range(300).map(() => handle.wait());
        await handle.cancel();
        say([...new Set((await Promise.all(waits)).map(({ state }) => state))]);"""
    assert node.run(program, **behind(nginx)) == [["cancelled"]]
