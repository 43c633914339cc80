"""A subscription is one workflow, which charges each month until it is cancelled."""

from calendar import monthrange
from datetime import datetime
from itertools import count

from fastapi import APIRouter, HTTPException

import shardq
from shop.payments import charge
from shop.worker import worker

MONTHLY_CENTS = 900

router = APIRouter()


def months_after(start: datetime, months: int) -> datetime:
    """On the same day of the month, or on the last day of a shorter one."""
    year, month = divmod(start.year * 12 + start.month - 1 + months, 12)
    day = min(start.day, monthrange(year, month + 1)[1])
    return start.replace(year=year, month=month + 1, day=day)


@worker.workflow("subscription")
async def subscription(flow: shardq.Flow, customer: str) -> None:
    start = await flow.now()
    for month in count():
        purpose = f"subscription {months_after(start, month):%Y-%m}"
        await flow.run(charge, customer, MONTHLY_CENTS, purpose)
        await flow.sleep(months_after(start, month + 1))


@router.put("/customers/{customer}/subscription", status_code=204)
async def subscribe(customer: str) -> None:
    """A second click finds the first subscription by its key, and starts nothing."""
    await subscription.options(key=customer, on_conflict="ensure").enqueue_async(customer)


@router.delete("/customers/{customer}/subscription", status_code=204)
async def unsubscribe(customer: str) -> None:
    try:
        await subscription.handle(customer).cancel_async()
    except shardq.NotFound:
        raise HTTPException(404, "no such subscription") from None
