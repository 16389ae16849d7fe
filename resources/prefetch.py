"""Produces the next item in a background thread while the caller consumes the current one."""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor


def prefetch_items[T](items: Iterator[T]) -> Generator[T]:
    def fetch_next() -> T | None:
        return next(items, None)

    with ThreadPoolExecutor(1) as producer:
        future = producer.submit(fetch_next)
        while (item := future.result()) is not None:
            future = producer.submit(fetch_next)
            yield item
