// BullMQ on a plain URL. See ../README.md.

const { Queue, Worker } = require("bullmq");
const { Redis } = require("ioredis");
const { answer } = require("./lines");

const [library, , , address] = process.argv.slice(2);
const url = `redis://${address}`;
const options = { connection: { url } };

if (library.endsWith("-worker")) {
  const ledger = new Redis(url);
  const worker = new Worker("jobs", (job) => ledger.rpush("ran", job.data.number), options);
  ["error", "failed", "stalled"].forEach((event) => worker.on(event, (...details) => console.error(event, details)));
} else {
  const queue = new Queue("jobs", options).on("error", console.error);
  answer({
    /** @type {(first: string, count: string) => Promise<void>} */
    async submit(first, count) {
      const numbers = Array.from({ length: Number(count) }, (_, offset) => Number(first) + offset);
      await Promise.all(numbers.map((number) => queue.add("run", { number })));
    },
  });
}
