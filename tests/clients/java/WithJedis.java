import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Collectors;
import redis.clients.jedis.*;
import redis.clients.jedis.params.SetParams;

class WithJedis implements Library {
    private final UnifiedJedis client;

    WithJedis(Main.Target target) {
        var endpoints = target.addresses().stream().map(HostAndPort::from).collect(Collectors.toSet());
        client = switch (target.mode()) {
            case "standalone" -> RedisClient.builder().hostAndPort(endpoints.iterator().next()).build();
            case "sentinel" -> RedisSentinelClient.builder().masterName(Main.Target.GROUP).sentinels(endpoints).build();
            default -> {
                var builder = RedisClusterClient.builder().nodes(endpoints);
                if (target.isRecommended()) {
                    builder.maxAttempts(30).maxTotalRetriesDuration(Duration.ofSeconds(10));
                }
                yield builder.build();
            }
        };
    }

    public long incr(String key) {
        return client.incr(key);
    }

    public void tour(String tag) {
        client.set(tag + ":bytes", TEXT, SetParams.setParams().ex(60));
        expect(TEXT, client.get(tag + ":bytes"));
        client.hset(tag + ":hash", "a", "1");
        expect(Map.of("a", "1"), client.hgetAll(tag + ":hash"));
        try (var pipeline = client.pipelined()) {
            pipeline.rpush(tag + ":list", "x", "y");
            var first = pipeline.lpop(tag + ":list");
            pipeline.sync();
            expect("x", first.get());
        }
        // Its cluster client has no transactions.
        if (!(client instanceof RedisClusterClient)) {
            try (var transaction = client.multi()) {
                transaction.zadd(tag + ":scores", 1.5, "a");
                transaction.zscore(tag + ":scores", "a");
                expect(List.of(1L, 1.5), transaction.exec());
            }
        }
        expect(1L, client.evalsha(client.scriptLoad(SCRIPT, tag), 1, tag + ":list"));
        var heard = new CompletableFuture<String>();
        var listener = new JedisPubSub() {
            public void onSubscribe(String channel, int count) {
                client.publish(channel, "news");
            }

            public void onMessage(String channel, String message) {
                heard.complete(message);
                unsubscribe();
            }
        };
        client.subscribe(listener, tag);
        expect("news", heard.getNow(null));
    }
}
