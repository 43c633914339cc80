"""A new router's console, and explanations, while a broker of the release still serves."""

import pytest

from tests.cli.conftest import Cli
from tests.router.console.scenes import failed_chain, kill, spawn, task_step
from tests.router.console.visitor import Visitor
from tests.support.release import upgrade
from tests.support.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

PAGES = {
    "/": "hooks",
    "/queue?name=hooks": "no consumer",
    "/tenants?queue=hooks": "acme",
    "/tenant?queue=hooks&tenant=acme": "Its own limits",
    "/tasks?key=order-81": "order-81",
    "/task?queue=hooks&key=k0": "Run now",
    "/task?queue=order&key=order-81": "1:charge",
    "/task?queue=order&key=order-82": "Revive",
    "/steps?queue=order&key=order-81": "1:charge",
    "/dead": "bounced",
    "/chains?id=provision": "provision",
    "/chain?id=provision": "no capacity",
    "/workers": "Workers",
    "/cluster": "serving",
}


def test_every_page_works_and_a_wait_is_explained_once_the_upgrade_is_over(released):
    cluster = released(shards=2, routers=1)
    api, cli = cluster.api, Cli(cluster.target)
    api.fill("hooks", 10, tenant="acme")
    kill(api, "mail", 10, "bounced")
    failed_chain(api, "servers", "provision")
    for key in "order-81", "order-82":
        api.enqueue("order", key)
        spawn(api, "order", [task_step("1:charge", f"charge.{key}")])
    for queue in "charge.order-82", "order":
        api.settle(api.pull_one(queue), "fail", error="declined", permanent=True)
    for node in cluster.brokers["a"], cluster.routers[0]:
        upgrade(node)
    visitor = Visitor(cluster.wait_until_ready().http)

    for address, words in PAGES.items():
        page = visitor.get(address)
        assert page.status == 200 and words in page.one("main").text, address
    for command in ["why", "hooks"], ["why", "hooks", "k0"]:
        assert "shard b's is not" in cli(*command, status=1).stderr
    refusal = visitor.get("/worker?name=host-1").one("main").text
    assert "this request needs every broker upgraded" in refusal
    assert "add --yes" in cli("queue", "set", "mail", "--dead-retention", "1s", status=2).stderr

    upgrade(cluster.brokers["b"])
    eventually(lambda: visitor.get("/task?queue=order&key=order-81").all(id="why"), 60)
    causes = cli.json("why", "order", "order-81")["causes"]
    assert [cause["reason"] for cause in causes] == ["steps", "no_consumer"]
