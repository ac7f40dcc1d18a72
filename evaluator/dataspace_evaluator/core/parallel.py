"""Many requests at once, as part of the calling thread's activity."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextvars import copy_context
from itertools import chain, islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

REQUESTS = 32


def in_order(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int, ahead: int
) -> Iterator[Result]:
    """No more than `ahead` results are ever waiting to be taken. The first error ends it."""
    remaining = iter(items)
    if len(first := list(islice(remaining, 2))) < 2:
        yield from map(work, first)
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    pool, waiting = ThreadPoolExecutor(threads, "transfer"), deque[Future[Result]]()
    try:
        for item in chain(first, remaining):
            waiting.append(pool.submit(copy_context().run, work, item))
            if len(waiting) >= ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def in_parallel(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int = REQUESTS
) -> list[Result]:
    return list(in_order(work, items, threads, 16 * threads))
