import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.redisson.Redisson;
import org.redisson.api.*;
import org.redisson.client.codec.StringCodec;
import org.redisson.config.*;

class WithRedisson implements Library {
    /** Short, so that a test sees several renewals, yet long enough for two failovers on a loaded machine. */
    private static final long LEASE_MS = 12000;

    private final RedissonClient client;

    WithRedisson(Main.Target target) {
        var config = new Config().setCodec(StringCodec.INSTANCE).setLockWatchdogTimeout(LEASE_MS);
        BaseConfig<?> servers = switch (target.mode()) {
            case "standalone" -> config.useSingleServer().setAddress(target.urls()[0]);
            case "sentinel" -> config.useSentinelServers().setMasterName(Main.Target.GROUP).addSentinelAddress(target.urls());
            default -> config.useClusterServers().addNodeAddress(target.urls());
        };
        if (target.isRecommended()) {
            config.setCheckLockSyncedSlaves(false);
            servers.setTimeout(1500).setRetryAttempts(50).setRetryDelay(new ConstantDelay(Duration.ofMillis(100)));
            if (servers instanceof SentinelServersConfig group) {
                group.setScanInterval(200).setReadMode(ReadMode.MASTER);
            } else if (servers instanceof ClusterServersConfig cluster) {
                cluster.setScanInterval(200).setReadMode(ReadMode.MASTER);
            }
        }
        client = Redisson.create(config);
    }

    public Object perform(String action, String argument) throws Exception {
        if (action.equals("unlock")) {
            client.getLock(argument).unlock();
            return null;
        }
        return action.equals("lock") ? client.getLock(argument).tryLock() : Library.super.perform(action, argument);
    }

    public long incr(String key) {
        return client.getAtomicLong(key).incrementAndGet();
    }

    /** Reads by writing, since Redisson's plain reads go to replicas by default. */
    public void tour(String tag) throws Exception {
        client.getBucket(tag + ":bytes").set(TEXT, Duration.ofMinutes(1));
        expect(TEXT, client.getBucket(tag + ":bytes").getAndDelete());
        var cache = client.getMapCache(tag + ":hash");
        cache.put("a", "1", 1, TimeUnit.MINUTES);
        expect("1", cache.remove("a"));
        var pipeline = client.createBatch();
        pipeline.getQueue(tag + ":list").addAllAsync(List.of("x", "y"));
        pipeline.getQueue(tag + ":list").pollAsync();
        expect(List.of(true, "x"), pipeline.execute().getResponses());
        var transaction = client.createBatch(BatchOptions.defaults().executionMode(BatchOptions.ExecutionMode.IN_MEMORY_ATOMIC));
        transaction.getScoredSortedSet(tag + ":scores").addAsync(1, "a");
        transaction.getScoredSortedSet(tag + ":scores").addScoreAsync("a", 0.5);
        expect(List.of(true, 1.5), transaction.execute().getResponses());
        var limiter = client.getRateLimiter(tag + ":limit");
        limiter.trySetRate(RateType.OVERALL, 1, Duration.ofHours(1));
        expect(List.of(true, false), List.of(limiter.tryAcquire(), limiter.tryAcquire()));
        var heard = new CompletableFuture<String>();
        var topic = client.getTopic(tag);
        topic.addListener(String.class, (channel, message) -> heard.complete(message));
        topic.publish("news");
        expect("news", heard.get());
        topic.removeAllListeners();
    }
}
