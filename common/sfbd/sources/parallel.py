"""An ordered, bounded map over threads. Pillow and NumPy release the GIL while they work."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

# Each thread may hold a full-size photograph.
_THREADS = min(os.cpu_count() or 1, 16)


def ordered_map[T, R](
    function: Callable[[T], R],
    items: Iterable[T],
    is_heavy: Callable[[T], bool] = lambda item: True,
    threads: int = _THREADS,
) -> Iterator[R]:
    """Like `map`. Light items are done in place, as handing them over costs more than it saves."""
    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            if is_heavy(item):
                pending.append(pool.submit(function, item))
            elif pending:
                pending.append(Future())
                pending[-1].set_result(function(item))
            else:
                yield function(item)
            while pending and (len(pending) > 2 * threads or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
