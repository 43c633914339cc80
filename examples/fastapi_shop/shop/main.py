"""The application, with its worker and its outbox's relay in the same process."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated
from uuid import uuid4

from fastapi import Depends, FastAPI, Header
from fastapi.responses import FileResponse, JSONResponse

import shardq
from shop import answers, orders, payments, subscriptions
from shop.database import Base, engine
from shop.worker import request_id, worker

background = shardq.Lifespan(worker, outbox=engine, create_outbox=True)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    async with background:
        yield
    await engine.dispose()


async def note_request(x_request_id: Annotated[str, Header(max_length=100)] = "") -> None:
    request_id.set(x_request_id or uuid4().hex)


app = FastAPI(lifespan=lifespan, dependencies=[Depends(note_request)])
for part in (answers, orders, payments, subscriptions):
    app.include_router(part.router)


@app.get("/")
def page() -> FileResponse:
    return FileResponse(Path(__file__).with_name("index.html"))


@app.get("/healthz")
def health() -> JSONResponse:
    problems = background.why_unready()
    return JSONResponse(problems, 503 if problems else 200)
