"""The shop's tables, and the session that its routes and its tasks share."""

import os
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Depends
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

engine = create_async_engine(os.environ.get("SHOP_DATABASE", "postgresql+asyncpg:///shop"))


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"

    id: Mapped[int] = mapped_column(primary_key=True)
    state: Mapped[str] = mapped_column(default="placed")


class Payment(Base):
    __tablename__ = "payments"

    id: Mapped[str] = mapped_column(primary_key=True)
    customer: Mapped[str] = mapped_column(index=True)
    cents: Mapped[int]
    purpose: Mapped[str]


async def session() -> AsyncIterator[AsyncSession]:
    async with AsyncSession(engine) as db, db.begin():
        yield db


# For routes. It commits before the response is sent.
Transaction = Annotated[AsyncSession, Depends(session, scope="function")]
