"""A task answers a question word by word, and a browser shows the words as they come."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Body, Depends, Header, HTTPException
from fastapi.sse import EventSourceResponse, ServerSentEvent

import shardq
from shop.worker import worker

router = APIRouter()


class Model:
    """Stands in for a language model."""

    async def reply(self, question: str) -> AsyncIterator[str]:
        for word in f"You asked: {question} We ship everywhere but to Antarctica.".split():
            await asyncio.sleep(0.05)
            yield f"{word} "


@worker.task("answer", concurrency=100, timeout=120)
async def answer(question: str, model: Model = Depends(Model)) -> None:
    async for text in model.reply(question):
        shardq.current_task().emit(text)


@router.post("/questions", status_code=201)
async def ask(question: Annotated[str, Body(embed=True, max_length=500)]) -> dict[str, str]:
    """The key is random, so only whoever asked can read the answer."""
    return {"key": (await answer.enqueue_async(question)).key}


async def asked(key: str) -> shardq.TaskHandle[None]:
    """A dependency, since a route that streams has sent its status before it runs."""
    try:
        await answer.handle(key).get_async()
    except (shardq.NotFound, shardq.InvalidArgument):
        raise HTTPException(404, "no such question") from None
    return answer.handle(key)


@router.get("/questions/{key}/answer", response_class=EventSourceResponse)
async def read_answer(
    task: Annotated[shardq.TaskHandle[None], Depends(asked)],
    last_event_id: Annotated[int, Header(ge=0)] = 0,
) -> AsyncIterator[ServerSentEvent]:
    """Any replica can serve it, and a browser that reconnects goes on where it was."""
    async for item in task.stream_async(after=last_event_id):
        data = {"text": item.value, "delivery": item.delivery}
        yield ServerSentEvent(id=str(item.number), data=data)
    yield ServerSentEvent(event="end", data=(await task.get_async()).state)
