import io.lettuce.core.*;
import io.lettuce.core.api.sync.RedisCommands;
import io.lettuce.core.cluster.*;
import io.lettuce.core.cluster.api.async.RedisClusterAsyncCommands;
import io.lettuce.core.cluster.api.sync.RedisClusterCommands;
import io.lettuce.core.cluster.models.partitions.RedisClusterNode;
import io.lettuce.core.pubsub.RedisPubSubAdapter;
import io.lettuce.core.pubsub.StatefulRedisPubSubConnection;
import io.lettuce.core.resource.ClientResources;
import io.lettuce.core.resource.Delay;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import java.util.stream.Stream;

class WithLettuce implements Library {
    private final RedisClusterCommands<String, String> client;
    private final RedisClusterAsyncCommands<String, String> pipeline;
    private final Supplier<StatefulRedisPubSubConnection<String, String>> listeners;

    WithLettuce(Main.Target target) {
        var uris = Stream.of(target.urls()).map(RedisURI::create).toList();
        if (target.mode().equals("cluster")) {
            var cluster = RedisClusterClient.create(resources(target), uris);
            cluster.setOptions(options(target));
            var connection = cluster.connect();
            client = connection.sync();
            pipeline = connection.async();
            listeners = cluster::connectPubSub;
        } else {
            var group = RedisURI.builder().withSentinelMasterId(Main.Target.GROUP);
            uris.forEach(group::withSentinel);
            var plain = RedisClient.create(resources(target), uris.size() == 1 ? uris.get(0) : group.build());
            var connection = plain.connect();
            client = connection.sync();
            pipeline = connection.async();
            listeners = plain::connectPubSub;
        }
    }

    static ClientResources resources(Main.Target target) {
        var resources = ClientResources.builder();
        if (target.isRecommended()) {
            resources.reconnectDelay(Delay.constant(Duration.ofMillis(50)));
        }
        return resources.build();
    }

    static ClusterClientOptions options(Main.Target target) {
        if (!target.isRecommended()) {
            return ClusterClientOptions.create();
        }
        var refresh = ClusterTopologyRefreshOptions.builder()
                .adaptiveRefreshTriggersTimeout(Duration.ofMillis(100))
                .refreshTriggersReconnectAttempts(1);
        return ClusterClientOptions.builder()
                .topologyRefreshOptions(refresh.build())
                .nodeFilter(node -> !node.is(RedisClusterNode.NodeFlag.FAIL))
                .build();
    }

    public long incr(String key) {
        return client.incr(key);
    }

    public void tour(String tag) throws Exception {
        client.set(tag + ":bytes", TEXT, SetArgs.Builder.ex(60));
        expect(TEXT, client.get(tag + ":bytes"));
        client.hset(tag + ":hash", "a", "1");
        expect(Map.of("a", "1"), client.hgetall(tag + ":hash"));
        pipeline.rpush(tag + ":list", "x", "y");
        expect("x", pipeline.lpop(tag + ":list").get());
        // Its cluster client has no transactions.
        if (client instanceof RedisCommands<String, String> plain) {
            plain.multi();
            plain.zadd(tag + ":scores", 1.5, "a");
            plain.zscore(tag + ":scores", "a");
            expect(List.of(1L, 1.5), plain.exec().stream().toList());
        }
        expect(1L, client.evalsha(client.scriptLoad(SCRIPT), ScriptOutputType.INTEGER, tag + ":list"));
        var heard = new CompletableFuture<String>();
        try (var listener = listeners.get()) {
            listener.addListener(new RedisPubSubAdapter<>() {
                public void message(String channel, String message) {
                    heard.complete(message);
                }
            });
            listener.sync().subscribe(tag);
            client.publish(tag, "news");
            expect("news", heard.get());
        }
    }
}
