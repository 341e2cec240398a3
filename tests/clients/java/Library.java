import java.util.Objects;

/** What every library is asked to do. */
interface Library {
    String TEXT = "\0\u00ff\r\n";
    String SCRIPT = "return redis.call('LLEN', KEYS[1])";

    long incr(String key);

    void tour(String tag) throws Exception;

    default Object perform(String action, String argument) throws Exception {
        if (action.equals("incr")) {
            return incr(argument);
        }
        tour(argument);
        return null;
    }

    default void expect(Object wanted, Object got) {
        if (!Objects.equals(wanted, got)) {
            throw new IllegalStateException("wanted " + wanted + ", got " + got);
        }
    }
}
