// node-redis. See ../README.md.

const assert = require("node:assert/strict");
const { createClient, createCluster, createSentinel } = require("redis");
const { answer } = require("./lines");

const [, mode, settings, ...addresses] = process.argv.slice(2);
const urls = addresses.map((address) => ({ url: `redis://${address}` }));
const endpoints = addresses.map((address) => address.split(":")).map(([host, port]) => ({ host, port: Number(port) }));
const isRecommended = settings === "recommended";

function connect() {
  const options = isRecommended ? { socket: { reconnectStrategy: 50 } } : {};
  const refresh = isRecommended ? { topologyRefreshOnReconnectionAttemptStrategy: 100 } : {};
  const modes = {
    standalone: () => createClient({ ...urls[0], ...options }),
    sentinel: () => createSentinel({ name: "mymaster", sentinelRootNodes: endpoints, nodeClientOptions: options }),
    cluster: () => createCluster({ rootNodes: urls, defaults: options, ...refresh }),
  };
  return modes[mode]().on("error", (error) => console.error(String(error)));
}

const client = connect();

const actions = {
  /** @param {string} key */
  incr: (key) => client.incr(key),

  /** @param {string} tag */
  async tour(tag) {
    await client.set(`${tag}:bytes`, "\0\u00ff\r\n", { expiration: { type: "EX", value: 60 } });
    assert.equal(await client.get(`${tag}:bytes`), "\0\u00ff\r\n");
    await client.hSet(`${tag}:hash`, { a: 1 });
    assert.deepEqual({ ...(await client.hGetAll(`${tag}:hash`)) }, { a: "1" });
    assert.deepEqual(await client.multi().rPush(`${tag}:list`, ["x", "y"]).lPop(`${tag}:list`).execAsPipeline(), [2, "x"]);
    const transaction = client.multi().zAdd(`${tag}:scores`, { score: 1.5, value: "a" });
    assert.deepEqual(await transaction.zScore(`${tag}:scores`, "a").exec(), [1, 1.5]);
    assert.equal(await client.eval("return redis.call('LLEN', KEYS[1])", { keys: [`${tag}:list`] }), 1);
    const listener = connect();
    await listener.connect();
    let hear;
    const heard = new Promise((resolve) => (hear = resolve));
    await listener.subscribe(tag, hear);
    await client.publish(tag, "news");
    assert.equal(await heard, "news");
    await listener.destroy();
  },
};

client.connect().then(() => answer(actions));
