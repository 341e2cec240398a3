"""Dramatiq. See ../README.md."""

import sys

import dramatiq
from dramatiq.brokers.redis import RedisBroker

from lines import answer

library, _mode, _settings, address = sys.argv[1:]
broker = RedisBroker(url=f"redis://{address}")
dramatiq.set_broker(broker)


@dramatiq.actor
def run(number: int) -> None:
    broker.client.rpush("ran", number)


def submit(first: str, count: str) -> None:
    for number in range(int(first), int(first) + int(count)):
        run.send(number)


if library.endswith("-worker"):
    dramatiq.Worker(broker).start()
answer(submit)
