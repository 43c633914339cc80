import pytest
from playwright.sync_api import expect

from shardq_cluster.config.placement import wanted_owners
from shardq_cluster.format.identity import slot_for
from tests.router.console.scenes import kill
from tests.support.waiting import eventually


@pytest.mark.timeout(400)
def test_every_page_names_a_lost_shard_and_recovers_by_itself(make_cluster, open_page):
    cluster = make_cluster(shards=2)
    owners = wanted_owners({"a": 1, "b": 1})
    prefix = next(f"k{n}-" for n in range(99) if owners[slot_for(f"k{n}-0")] == "b")
    kill(cluster.api, "orders", 1, "no stock", prefix)
    cluster.api.fill("mail", 40)
    task = f"/task?queue=orders&key={prefix}0"
    # What each shows once the shard is back.
    wanted = {
        "/": "orders",
        "/queue?name=orders": "Save settings",
        "/dead": "no stock",
        f"/tasks?key={prefix}": f"{prefix}0",
        task: "no stock",
        "/cluster": "2 of 2",
    }
    acting = open_page(cluster.http)
    acting.goto(task)
    acting.get_by_text("Revive…").click()

    cluster.brokers["b"].kill()
    eventually(lambda: not cluster.api.shard("b").serving)
    acting.get_by_role("button", name="Revive the task").click()
    expect(acting.locator("#problem")).to_contain_text("may or may not have been done: shard b")
    tabs = {path: acting.context.new_page() for path in wanted}
    for path, tab in tabs.items():
        tab.goto(path)
        expect(tab.locator("#missing")).to_contain_text("shard b is out of reach")
        for untruth in "No queues", "No dead tasks", "No tasks match", "search stopped":
            expect(tab.locator("main")).not_to_contain_text(untruth)
    expect(tabs["/cluster"].locator("#totals")).to_contain_text("≥")
    for figure in "In/s", "Due", "Oldest due":
        expect(tabs["/"].locator(f'#queue-mail [data-label="{figure}"]')).to_contain_text("≥")

    cluster.brokers["b"].start()
    for path, tab in [*tabs.items(), (task, acting)]:
        expect(tab.locator("#page")).to_contain_text(wanted[path])
        expect(tab.locator("#missing")).to_have_count(0)

    for broker in cluster.brokers.values():
        broker.kill()
    expect(tabs["/cluster"].locator("#missing")).to_contain_text("shards a and b are out of reach")
