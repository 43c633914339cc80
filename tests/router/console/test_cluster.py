from tests.router.console.scenes import kill
from tests.router.console.visitor import Visitor
from tests.support.waiting import eventually


def test_shards_and_their_slots(cluster, visitor):
    page = visitor.get("/cluster")
    assert page.one("h1").text == f"Cluster {cluster.name}"
    rows = page.rows()
    assert [(row["Shard"], row["State"], row["Serving node"]) for row in rows] == [
        (name, "serving", broker.address) for name, broker in cluster.brokers.items()
    ]
    assert sum(int(row["Slots"].replace(",", "")) for row in rows) == 4096


def test_pages_say_when_a_shard_is_missing_from_them(make_cluster):
    cluster = make_cluster(shards=2)
    kill(cluster.api, "orders", 40, "no stock")
    cluster.brokers["b"].kill()
    visitor = Visitor(cluster.http)
    eventually(lambda: visitor.get("/cluster").rows()[1]["State"] == "unreachable")
    for path in "/", "/tasks":
        assert "shard b is out of reach" in visitor.get(path).one(id="missing").text
    dead = visitor.get("/dead")
    assert dead.rows()[0]["Tasks"].startswith("≥") and "lower bounds" in dead.text
    fields = {"csrf": dead.all("input", name="csrf")[0]["value"]}
    assert visitor.post("/queue/pause?name=zz", fields).problem.startswith("Nothing was done")
    # A count is kept on a shard chosen at random. One that is lost has changed nothing.
    count = "/operation/count?action=retry&queue=zz"

    def refused_count():
        page = visitor.post(count, fields)
        return page if page.address == count else None

    assert eventually(refused_count).problem.startswith("Nothing was done")
    assert visitor.get("/cluster").one(id="totals").all("b")[1].text.startswith("≥")
    for path in "/?prefix=zz", "/dead?queue=zz", "/tasks?queue=zz", "/chains", "/schedules":
        assert "There may be some on shard b" in visitor.get(path).one("main").text, path
