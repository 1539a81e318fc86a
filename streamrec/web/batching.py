"""Answering together the requests that arrive while one of their kind is being answered."""

import asyncio
from collections.abc import Callable, Hashable

from fastapi.concurrency import run_in_threadpool

_MOST_AT_ONCE = 64


class Batcher[Question, Answer]:
    """No question waits for company: one that finds its kind idle is answered at once. For one event loop."""

    def __init__(self, answer_each: Callable[[list[Question]], list[Answer]]) -> None:
        """`answer_each` runs on another thread. What it raises goes to all who asked."""
        self._answer_each = answer_each
        self._waiting: dict[Hashable, list[tuple[Question, asyncio.Future[Answer]]]] = {}
        self._tasks: dict[Hashable, asyncio.Task[None]] = {}  # the loop holds them only weakly

    async def ask(self, kind: Hashable, question: Question) -> Answer:
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(kind, []).append((question, answer))
        if kind not in self._tasks:
            self._tasks[kind] = asyncio.create_task(self._answer_all(kind))
        return await answer

    async def _answer_all(self, kind: Hashable) -> None:
        waiting = self._waiting[kind]
        while waiting:
            batch, waiting[:] = waiting[:_MOST_AT_ONCE], waiting[_MOST_AT_ONCE:]
            try:
                answers = await run_in_threadpool(self._answer_each, [question for question, _ in batch])
            except Exception as error:
                for _, future in batch:
                    if not future.cancelled():
                        future.set_exception(error)
            else:
                for (_, future), answer in zip(batch, answers, strict=True):
                    if not future.cancelled():
                        future.set_result(answer)
        del self._waiting[kind], self._tasks[kind]
