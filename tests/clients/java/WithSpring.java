import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import org.springframework.data.redis.connection.*;
import org.springframework.data.redis.connection.lettuce.LettuceClientConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.core.RedisOperations;
import org.springframework.data.redis.core.SessionCallback;
import org.springframework.data.redis.core.StringRedisTemplate;
import org.springframework.data.redis.core.script.RedisScript;
import org.springframework.data.redis.listener.ChannelTopic;
import org.springframework.data.redis.listener.RedisMessageListenerContainer;

/** Spring Data Redis, on Lettuce. */
class WithSpring implements Library {
    private final StringRedisTemplate client;
    private final boolean isCluster;

    WithSpring(Main.Target target) {
        var first = RedisNode.fromString(target.addresses().get(0));
        RedisConfiguration servers = switch (target.mode()) {
            case "standalone" -> new RedisStandaloneConfiguration(first.getHost(), first.getPort());
            case "sentinel" -> new RedisSentinelConfiguration(Main.Target.GROUP, Set.copyOf(target.addresses()));
            default -> new RedisClusterConfiguration(target.addresses());
        };
        var lettuce = LettuceClientConfiguration.builder().clientResources(WithLettuce.resources(target));
        if (target.isRecommended() && target.mode().equals("cluster")) {
            lettuce.clientOptions(WithLettuce.options(target));
        }
        var factory = new LettuceConnectionFactory(servers, lettuce.build());
        factory.start();
        client = new StringRedisTemplate(factory);
        isCluster = factory.isClusterAware();
    }

    public long incr(String key) {
        return client.opsForValue().increment(key);
    }

    public void tour(String tag) throws Exception {
        client.opsForValue().set(tag + ":bytes", TEXT, Duration.ofMinutes(1));
        expect(TEXT, client.opsForValue().get(tag + ":bytes"));
        client.opsForHash().put(tag + ":hash", "a", "1");
        expect(Map.of("a", "1"), client.opsForHash().entries(tag + ":hash"));
        expect(List.of(2L, "x"), client.executePipelined(session(() -> {
            client.opsForList().rightPushAll(tag + ":list", "x", "y");
            return client.opsForList().leftPop(tag + ":list");
        })));
        // It has no transactions in a cluster.
        if (!isCluster) {
            expect(List.of(true, 1.5), client.execute(session(() -> {
                client.multi();
                client.opsForZSet().add(tag + ":scores", "a", 1.5);
                client.opsForZSet().score(tag + ":scores", "a");
                return client.exec();
            })));
        }
        expect(1L, client.execute(RedisScript.of(SCRIPT, Long.class), List.of(tag + ":list")));
        var heard = new CompletableFuture<String>();
        var listener = new RedisMessageListenerContainer();
        listener.setConnectionFactory(client.getRequiredConnectionFactory());
        listener.setMaxSubscriptionRegistrationWaitingTime(30_000);
        listener.addMessageListener((message, pattern) -> heard.complete(message.toString()), ChannelTopic.of(tag));
        listener.afterPropertiesSet();
        listener.start();
        client.convertAndSend(tag, "news");
        expect("news", heard.get());
        listener.destroy();
    }

    private static SessionCallback<Object> session(java.util.function.Supplier<Object> commands) {
        return new SessionCallback<>() {
            public <K, V> Object execute(RedisOperations<K, V> operations) {
                return commands.get();
            }
        };
    }
}
