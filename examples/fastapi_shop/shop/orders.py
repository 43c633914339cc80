"""An order is charged and shipped. If it cannot be shipped, it is refunded."""

from fastapi import APIRouter, Depends, HTTPException
from pydantic import BaseModel, Field
from sqlalchemy import update
from sqlalchemy.ext.asyncio import AsyncSession

import shardq
from shop.database import Order, Transaction, session
from shop.payments import charge, refund
from shop.worker import worker

router = APIRouter()


class Cart(BaseModel):
    customer: str
    country: str
    cents: int = Field(gt=0, le=1_000_000)


class Carrier:
    """Stands in for a carrier's API."""

    async def send(self, order: int, country: str) -> None:
        if country == "AQ":
            raise shardq.Fail("the carrier does not go to Antarctica")


@worker.task("ship")
async def ship(order: int, country: str, carrier: Carrier = Depends(Carrier)) -> None:
    await carrier.send(order, country)


@worker.task("order.close")
async def close(order: int, state: str, db: AsyncSession = Depends(session)) -> None:
    await db.execute(update(Order).filter_by(id=order).values(state=state))


@worker.workflow("order")
async def fulfil(flow: shardq.Flow, order: int, cart: Cart) -> None:
    await flow.run(charge, cart.customer, cart.cents, f"order {order}")
    try:
        await flow.run(ship, order, cart.country)
    except shardq.StepFailed:
        await flow.run(refund, cart.customer, cart.cents, f"order {order}")
        await flow.run(close, order, "refunded")
    else:
        await flow.run(close, order, "shipped")


@router.post("/orders", status_code=201)
async def place_order(cart: Cart, db: Transaction) -> dict[str, int]:
    """The order and its workflow are committed together, or neither is."""
    db.add(order := Order())
    await db.flush()
    await fulfil.options(within=db, key=f"order-{order.id}").enqueue_async(order.id, cart)
    return {"id": order.id}


@router.get("/orders/{number}")
async def get_order(number: int, db: Transaction) -> dict[str, str]:
    if not (order := await db.get(Order, number)):
        raise HTTPException(404, "no such order")
    return {"state": order.state}
