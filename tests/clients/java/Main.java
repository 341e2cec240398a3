// The Java libraries. See ../README.md.

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.List;

public class Main {
    record Target(String mode, boolean isRecommended, List<String> addresses) {
        static final String GROUP = "mymaster";

        String[] urls() {
            return addresses.stream().map(address -> "redis://" + address).toArray(String[]::new);
        }
    }

    public static void main(String[] args) throws Exception {
        var target = new Target(args[1], args[2].equals("recommended"), List.of(args).subList(3, args.length));
        Library library = switch (args[0]) {
            case "jedis" -> new WithJedis(target);
            case "lettuce" -> new WithLettuce(target);
            case "spring" -> new WithSpring(target);
            default -> new WithRedisson(target);
        };
        var lines = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = lines.readLine()) != null; ) {
            var words = line.split(" ");
            try {
                System.out.println("ok " + library.perform(words[0], words[1]));
            } catch (Exception error) {
                System.out.println("error " + (error + ", " + error.getCause()).replaceAll("\\s+", " "));
            }
        }
        System.exit(0);
    }
}
