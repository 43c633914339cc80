from datetime import timedelta

from shop.models import Order, Receipt

from shardq.django import worker


def test_an_order_gets_a_receipt(db, client, shardq_kit):
    client.post("/buy/2", {"email": "ada@example.com"})
    shardq_kit.run(worker)
    assert Receipt.objects.get().text == "2 for ada@example.com"


def test_an_order_that_is_rolled_back_leaves_no_task(db, client, shardq_kit):
    assert client.post("/buy/11").status_code == 409
    assert shardq_kit.enqueued() == []


def test_only_an_unpaid_order_expires(db, client, shardq_kit):
    paid, unpaid = (client.post("/buy/1").json()["order"] for _ in range(2))
    client.post(f"/pay/{paid}")
    shardq_kit.run(worker, advance=timedelta(days=3, minutes=1))
    assert dict(Order.objects.values_list("id", "status")) == {paid: "paid", unpaid: "expired"}
