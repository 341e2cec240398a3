// ioredis and BullMQ. See ../README.md.

const assert = require("node:assert/strict");
const { once } = require("node:events");
const { Redis, Cluster } = require("ioredis");
const { answer } = require("./lines");

const [library, mode, settings, ...addresses] = process.argv.slice(2);
const endpoints = addresses.map((address) => address.split(":")).map(([host, port]) => ({ host, port: Number(port) }));
const isRecommended = settings === "recommended";
const logError = (error) => console.error(error.message);

function connect() {
  const options = {
    ...(isRecommended && { retryStrategy: () => 50, maxRetriesPerRequest: 100, maxLoadingRetryTime: 100 }),
    ...(library === "bullmq" && { maxRetriesPerRequest: null }),
  };
  const modes = {
    standalone: () => new Redis({ ...endpoints[0], ...options }),
    sentinel: () => new Redis({ sentinels: endpoints, name: "mymaster", failoverDetector: isRecommended, ...options }),
    cluster: () => new Cluster(endpoints, isRecommended ? { retryDelayOnFailover: 50, maxRedirections: 100 } : {}),
  };
  return modes[mode]().on("error", logError);
}

const client = connect();
const queueName = "{jobs}";

const actions = {
  incr: (key) => client.incr(key),

  async tour(tag) {
    const bytes = Buffer.from([0, 255, 13, 10]);
    const results = async (batch) => (await batch.exec()).map(([error, result]) => error ?? result);
    await client.set(`${tag}:bytes`, bytes, "EX", 60);
    assert.deepEqual(await client.getBuffer(`${tag}:bytes`), bytes);
    await client.hset(`${tag}:hash`, { a: 1 });
    assert.deepEqual(await client.hgetall(`${tag}:hash`), { a: "1" });
    assert.deepEqual(await results(client.pipeline().rpush(`${tag}:list`, "x", "y").lpop(`${tag}:list`)), [2, "x"]);
    const transaction = client.multi().zadd(`${tag}:scores`, 1.5, "a").zscore(`${tag}:scores`, "a");
    assert.deepEqual((await results(transaction)).map(Number), [1, 1.5]);
    client.defineCommand("lengthOf", { numberOfKeys: 1, lua: "return redis.call('LLEN', KEYS[1])" });
    assert.equal(await client.lengthOf(`${tag}:list`), 1);
    const listener = connect();
    await listener.subscribe(tag);
    const [message] = await Promise.all([once(listener, "message"), client.publish(tag, "news")]);
    assert.deepEqual(message, [tag, "news"]);
    listener.disconnect();
  },

  async enqueue(count) {
    const { Queue } = require("bullmq");
    const jobs = Array.from({ length: Number(count) }, (_, number) => ({ name: "job", data: { number } }));
    return (await new Queue(queueName, { connection: client }).on("error", logError).addBulk(jobs)).length;
  },

  work() {
    const { Worker } = require("bullmq");
    // A job whose reply was lost comes back as stalled, which by default takes half a minute or more.
    const options = { connection: client, concurrency: 4, lockDuration: 2000, stalledInterval: 1000 };
    new Worker(queueName, (job) => client.sadd("done:bullmq", job.data.number), options).on("error", logError);
  },
};

answer(actions);
