"""valkey-glide, which has no Sentinel mode. See ../README.md."""

import sys

import glide_sync as glide

from lines import answer

_library, mode, settings, *addresses = sys.argv[1:]
is_cluster = mode == "cluster"
# It would log to the standard output, among the answers.
glide.Logger.set_logger_config(glide.LogLevel.OFF)


def connect() -> glide.GlideClient | glide.GlideClusterClient:
    nodes = [glide.NodeAddress(host, int(port)) for host, port in (address.split(":") for address in addresses)]
    backoff = glide.BackoffStrategy(num_of_retries=1, factor=50, exponent_base=1)
    options = {"request_timeout": 5000, "reconnect_strategy": backoff} if settings == "recommended" else {}
    if is_cluster:
        return glide.GlideClusterClient.create(glide.GlideClusterClientConfiguration(nodes, **options))
    return glide.GlideClient.create(glide.GlideClientConfiguration(nodes, **options))


client = connect()


def incr(key: str) -> int:
    return client.incr(key)


def tour(tag: str) -> None:
    batch = glide.ClusterBatch if is_cluster else glide.Batch
    client.set(f"{tag}:bytes", b"\x00\xff\r\n", expiry=glide.ExpirySet(glide.ExpiryType.SEC, 60))
    assert client.get(f"{tag}:bytes") == b"\x00\xff\r\n"
    client.hset(f"{tag}:hash", {"a": "1"})
    assert client.hgetall(f"{tag}:hash") == {b"a": b"1"}
    pipeline = batch(is_atomic=False).rpush(f"{tag}:list", ["x", "y"]).lpop(f"{tag}:list")
    assert client.exec(pipeline, raise_on_error=True) == [2, b"x"]
    transaction = batch(is_atomic=True).zadd(f"{tag}:scores", {"a": 1.5}).zscore(f"{tag}:scores", "a")
    assert client.exec(transaction, raise_on_error=True) == [1, 1.5]
    assert client.invoke_script(glide.Script("return redis.call('LLEN', KEYS[1])"), keys=[f"{tag}:list"]) == 1
    listener = connect()
    listener.subscribe({tag}, timeout_ms=30_000)
    client.publish("news", tag)
    assert listener.get_pubsub_message().message == b"news"
    listener.close()


answer(incr, tour)
