"""redis-py and RQ. See ../README.md."""

import functools
import sys
import threading

import redis
import rq
from redis.backoff import ConstantBackoff
from redis.retry import Retry

from lines import answer

library, mode, settings, *addresses = sys.argv[1:]


def connect():
    endpoints = [(host, int(port)) for host, port in (address.split(":") for address in addresses)]
    # Through Sentinel it repeats a command at the old address, and asks for the new one only for the next command.
    retry = Retry(ConstantBackoff(0.05), 3 if mode == "sentinel" else 100)
    options = {"retry": retry} if settings == "recommended" else {}
    if mode == "standalone":
        return redis.Redis(*endpoints[0], **options)
    if mode == "sentinel":
        return redis.Sentinel(endpoints).master_for("mymaster", **options)
    return redis.RedisCluster(startup_nodes=[redis.cluster.ClusterNode(*at) for at in endpoints], **options)


def incr(client, key):
    return client.incr(key)


def tour(client, tag):
    client.set(f"{tag}:bytes", b"\x00\xff\r\n", ex=60)
    assert client.get(f"{tag}:bytes") == b"\x00\xff\r\n"
    client.hset(f"{tag}:hash", mapping={"a": 1})
    assert client.hgetall(f"{tag}:hash") == {b"a": b"1"}
    assert client.pipeline(transaction=False).rpush(f"{tag}:list", "x", "y").lpop(f"{tag}:list").execute() == [2, b"x"]
    transaction = client.pipeline(transaction=True).zadd(f"{tag}:scores", {"a": 1.5}).zscore(f"{tag}:scores", "a")
    assert transaction.execute() == [1, 1.5]
    assert client.register_script("return redis.call('LLEN', KEYS[1])")(keys=[f"{tag}:list"]) == 1
    with client.pubsub() as listener:
        listener.subscribe(tag)
        assert listener.get_message(timeout=30)["type"] == "subscribe"
        client.publish(tag, "news")
        assert listener.get_message(timeout=30)["data"] == b"news"
        listener.unsubscribe(tag)
        assert listener.get_message(timeout=30)["type"] == "unsubscribe"


def enqueue(client, count):
    jobs = [rq.Queue.prepare_data("client.finish", (number,)) for number in range(int(count))]
    jobs = rq.Queue(connection=client).enqueue_many(jobs)
    return client.rpush("all-jobs", *(job.id for job in jobs))


def work(client):
    threading.Thread(target=supervise, args=(client,), daemon=True).start()


class Worker(rq.SimpleWorker):
    """Runs on a thread, so it cannot use signals."""

    death_penalty_class = rq.timeouts.TimerDeathPenalty

    def _install_signal_handlers(self):
        pass

    def unsubscribe(self):
        """RQ stops its listener after it unsubscribes. If the reply comes in between, it waits a minute for it."""
        if self.pubsub_thread:
            self.pubsub_thread.stop(timeout=0)
            self.pubsub.unsubscribe()


def supervise(client):
    """A connection error may end the worker and leave its job unfinished, so both are started again."""
    queue, ids = rq.Queue(connection=client), [name.decode() for name in client.lrange("all-jobs", 0, -1)]
    while ids:
        try:
            Worker([queue], connection=client).work(burst=True, logging_level="ERROR")
            if queue.is_empty():
                jobs = rq.job.Job.fetch_many(ids, client)
                ids = [queue.enqueue_job(job).id for job in jobs if job.get_status(refresh=False) != "finished"]
        except redis.RedisError as error:
            print(repr(error), file=sys.stderr)


def finish(number):
    rq.get_current_job().connection.sadd("done:rq", number)


if __name__ == "__main__":
    connection = connect()
    answer(*(functools.wraps(action)(functools.partial(action, connection)) for action in (incr, tour, enqueue, work)))
