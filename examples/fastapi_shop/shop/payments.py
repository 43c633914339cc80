"""Charges and refunds. The table stands in for a payment provider."""

from fastapi import APIRouter, Depends
from sqlalchemy import select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncSession

import shardq
from shop.database import Payment, Transaction, session
from shop.worker import worker

router = APIRouter()


@worker.task("payment.charge", concurrency=4)
async def charge(
    customer: str, cents: int, purpose: str, db: AsyncSession = Depends(session)
) -> None:
    await book(db, customer=customer, cents=cents, purpose=purpose)


@worker.task("payment.refund")
async def refund(
    customer: str, cents: int, purpose: str, db: AsyncSession = Depends(session)
) -> None:
    await book(db, customer=customer, cents=-cents, purpose=purpose)


async def book(db: AsyncSession, **payment: object) -> None:
    # A task may run twice, and has the same id each time.
    row = insert(Payment).values(id=shardq.current_task().id, **payment)
    await db.execute(row.on_conflict_do_nothing())


@router.get("/customers/{customer}/payments")
async def list_payments(customer: str, db: Transaction) -> list[tuple[str, int]]:
    rows = select(Payment.purpose, Payment.cents).filter_by(customer=customer)
    return [tuple(row) for row in await db.execute(rows.order_by(Payment.purpose, -Payment.cents))]
