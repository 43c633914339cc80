import json
from datetime import timedelta

import pytest
from shop.worker import worker

CART = {"customer": "c1", "country": "NL", "cents": 1200}


def payments(web):
    return web.get("/customers/c1/payments").json()


def events_of(response):
    return [json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data:")]


def test_an_order_is_charged_and_shipped(web, shardq_kit):
    assert web.post("/orders", json=CART, headers={"x-request-id": "r1"}).json() == {"id": 1}
    ran = shardq_kit.run(worker)
    assert web.get("/orders/1").json() == {"state": "shipped"}
    assert payments(web) == [["order 1", 1200]]
    assert {task.headers["request-id"] for task in ran} == {"r1"}


def test_an_order_that_is_rolled_back_starts_nothing(web, shardq_kit):
    from shop.database import session

    async def failing_commit():
        async for db in session():
            yield db
            await db.rollback()
            raise ConnectionError

    web.app.dependency_overrides[session] = failing_commit
    with pytest.raises(ConnectionError):
        web.post("/orders", json=CART)
    web.app.dependency_overrides.clear()
    assert shardq_kit.run(worker) == []
    assert web.get("/orders/1").status_code == 404


def test_an_order_that_cannot_be_shipped_is_refunded(web, shardq_kit):
    web.post("/orders", json=CART | {"country": "AQ"})
    shardq_kit.run(worker)
    assert web.get("/orders/1").json() == {"state": "refunded"}
    assert payments(web) == [["order 1", 1200], ["order 1", -1200]]


def test_a_carrier_that_is_down_is_tried_five_times(web, shardq_kit):
    from shop.orders import Carrier

    class Down:
        async def send(self, order, country):
            raise ConnectionError

    shardq_kit.override(Carrier, Down)
    web.post("/orders", json=CART)
    ran = shardq_kit.run(worker, advance=timedelta(hours=1), raise_errors=False)
    assert [task.queue for task in ran].count("ship") == 5
    assert web.get("/orders/1").json() == {"state": "refunded"}


def test_an_order_that_dies_raises_an_alert(web, shardq_kit, caplog):
    web.post("/orders", json=CART)
    shardq_kit.client.update_queue("payment.charge", paused=True)
    shardq_kit.run(worker)
    [charge] = shardq_kit.enqueued("payment.charge")
    shardq_kit.client.cancel(charge.queue, charge.key, group=charge.group)
    shardq_kit.run(worker)
    assert "order-1 in order needs a person" in caplog.text


def test_a_subscription_is_charged_twelve_times_in_a_year(web, shardq_kit):
    for _ in range(2):
        web.put("/customers/c1/subscription")
    shardq_kit.run(worker, advance=timedelta(days=364))
    year = payments(web)
    assert [cents for _, cents in year] == [900] * 12
    assert len({month for month, _ in year}) == 12

    assert web.delete("/customers/c1/subscription").status_code == 204
    shardq_kit.run(worker, advance=timedelta(days=90))
    assert payments(web) == year
    assert web.delete("/customers/c1/subscription").status_code == 404


def test_a_customer_may_come_back_at_once(web, shardq_kit):
    web.put("/customers/c1/subscription")
    shardq_kit.run(worker)
    web.delete("/customers/c1/subscription")
    web.put("/customers/c1/subscription")
    shardq_kit.run(worker)
    assert len(payments(web)) == 2


def test_an_answer_is_streamed_and_can_be_resumed(web, shardq_kit):
    key = web.post("/questions", json={"question": "Where to?"}).json()["key"]
    shardq_kit.run(worker)
    *words, end = events_of(web.get(f"/questions/{key}/answer"))
    assert "".join(word["text"] for word in words).startswith("You asked: Where to? We ship")
    assert end == "done"
    resumed = web.get(f"/questions/{key}/answer", headers={"last-event-id": "4"})
    assert events_of(resumed) == [*words[4:], "done"]
    assert web.get("/questions/another/answer").status_code == 404
