"""An order as a workflow: two steps in parallel, a refund if either fails, and an approval.

Start `shardq dev`, then: python order.py
"""

import secrets
import threading
from dataclasses import dataclass
from datetime import timedelta

import shardq

worker = shardq.Worker()


@dataclass
class Receipt:
    order: int
    cents: int


@worker.task("order.charge")
def charge(number: int) -> Receipt:
    # A real one gives shardq.current_task().id to the payment provider as its idempotency key.
    return Receipt(number, 1200)


@worker.task("order.refund")
def refund(receipt: Receipt) -> None:
    print(f"Refunded {receipt.cents} cents for order {receipt.order}")


@worker.task("order.reserve")
def reserve(number: int) -> str:
    if number % 2 == 0:
        raise shardq.Fail("out of stock")
    return "shelf 4"


@worker.task("order.book")
def book(number: int) -> str:
    return "bicycle"


@worker.workflow("order")
async def order(flow: shardq.Flow, number: int) -> str:
    receipt = await flow.run(charge, number)
    try:
        shelf, courier = await flow.all(flow.run(reserve, number), flow.run(book, number))
        approval = await flow.signal("approval", timeout=timedelta(days=2))
    except (shardq.StepFailed, TimeoutError):
        await flow.run(refund, receipt)
        return "refunded"
    return f"shipped from {shelf} by {courier}, approved by {approval['by']}"


if __name__ == "__main__":
    threading.Thread(target=worker.run).start()
    try:
        run = secrets.token_hex(4)
        in_stock = order.options(key=f"{run}-81").enqueue(81)
        in_stock.signal({"by": "ops"}, name="approval")
        print(f"Order 81 was {in_stock.result()}")
        print(f"Order 82 was {order.options(key=f'{run}-82').enqueue(82).result()}")
    finally:
        worker.stop()
