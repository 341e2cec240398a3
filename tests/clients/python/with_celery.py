"""Celery, with the same URL for its broker and its results. See ../README.md."""

import sys

import celery
import redis

from lines import answer

library, _mode, _settings, address = sys.argv[1:]
url = f"redis://{address}"
app = celery.Celery("jobs", broker=url, backend=url)
ledger = redis.Redis.from_url(url)


@app.task
def run(number: int) -> int:
    ledger.rpush("ran", number)
    return number


@app.task
def finish(results: list[int], number: int) -> list[int]:
    return [*results, run(number)]


def submit(first: str, count: str) -> None:
    """The last job is the callback of a chord of the others."""
    numbers = list(range(int(first), int(first) + int(count)))
    results = celery.chord(run.s(number) for number in numbers[:-1])(finish.s(numbers[-1])).get(timeout=45)
    assert results == numbers, results


if library.endswith("-worker"):
    app.start(["--quiet", "worker", "--concurrency=2"])
else:
    answer(submit)
