"""Parallel maps over a thread pool. The work counts towards the calling thread's activity."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextvars import copy_context
from itertools import chain, islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

REQUESTS = 32
"""The number of network requests to make at once, by default."""


def in_order(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int, ahead: int
) -> Iterator[Result]:
    """Yield `work(item)` for each item, in order, computing at most `ahead` results in advance.

    The first error is raised, and cancels the work that has not started.
    """
    remaining = iter(items)
    first = list(islice(remaining, 2))
    if len(first) < 2:
        yield from map(work, first)
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    pool = ThreadPoolExecutor(threads, "transfer")
    waiting: deque[Future[Result]] = deque()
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
    """Return `work(item)` for each item, in order. The first error is raised."""
    return list(in_order(work, items, threads, ahead=16 * threads))
