// The Node.js side of the cross-language tests and benchmarks.
import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { type Client, OpdError, type Tensor, connect } from "../src";
import { startEcho } from "./echo";

async function host(c: Client): Promise<void> {
  await c.define("node::twice(Tensor x) -> Tensor");
  await c.define("node::fail(Tensor x) -> Tensor");
  await c.define("node::relay(Tensor x, str path) -> Tensor");
  await c.kernel("node::twice", "CPU", (x: Tensor<"float32">) => ({
    shape: x.shape,
    data: x.data.map((value) => 2 * value),
  }));
  await c.kernel("node::fail", "CPU", () => {
    throw new Error("boom");
  });
  const relay = async (x: Tensor, path: string): Promise<Tensor> => {
    using tens = await c.ops.aten.mul(x, 10);
    const y = await c.ops.aten.add(tens, 3);
    const [first, ...rest] = path.split(" ").filter(Boolean);
    return first ? c.call(`${first}::relay`, [y, rest.join(" ")]) : y;
  };
  await c.kernel("node::relay", "CPU", relay, { data: false });
  console.log("ready");
  await once(process.stdin.resume(), "end");
}

async function call(c: Client, op: string, count: string, ...path: string[]): Promise<void> {
  const x = new Float32Array(Number(count)).map((_, i) => i + 1);
  const result = await (await c.call(op, [x, ...path])).read();
  console.log(`ok ${result[0]} ${result[result.length - 1]}`);
}

async function printMedian(rounds: number, step: () => Promise<unknown>): Promise<void> {
  const times = new Float64Array(rounds);
  for (let i = -Math.max(rounds, 5000); i < rounds; i++) {
    const start = performance.now();
    await step();
    if (i >= 0) times[i] = performance.now() - start;
  }
  console.log(Math.round(times.sort()[rounds >> 1] * 1e6));
}

async function benchAdd(c: Client, rounds: string): Promise<void> {
  const [x, y] = [await c.tensor([1, 2, 3, 4]), await c.tensor([10, 20, 30, 40])];
  let sum = await c.ops.aten.add(x, y);
  await printMedian(Number(rounds), async () => {
    sum.free();
    sum = await c.ops.aten.add(x, y);
  });
  assert.deepEqual(await sum.toArray(), [11, 22, 33, 44]);
}

async function benchEcho(rounds: string): Promise<void> {
  using echo = await startEcho();
  const message = [0, 1, "call", [{ op: "aten::add", args: [{ id: 1 }, { id: 2 }], keep: true }]];
  await printMedian(Number(rounds), () => echo.send(message));
  assert.deepEqual(await echo.send(message), message);
}

function memory(field: "VmRSS" | "VmHWM"): number {
  const status = readFileSync("/proc/self/status", "utf8");
  return 1024 * Number(new RegExp(`${field}:\\s*(\\d+)`).exec(status)?.[1]);
}

async function benchTransfer(c: Client, bytes: string): Promise<void> {
  const before = memory("VmRSS");
  const sent = new Float32Array(Math.floor(Number(bytes) / 4));
  for (let i = 0; i < sent.length; i++) sent[i] = i % 1000003;
  const start = performance.now();
  const received = await (await c.tensor(sent)).read();
  const seconds = (performance.now() - start) / 1000;
  assert(Buffer.from(sent.buffer).equals(Buffer.from(received.buffer)));
  console.log(seconds, memory("VmHWM") - before);
}

const COMMANDS: Record<string, (c: Client, ...args: string[]) => Promise<void>> = {
  host,
  call,
  "bench-add": benchAdd,
  "bench-transfer": benchTransfer,
};

async function main(command: string, ...args: string[]): Promise<void> {
  if (command === "bench-echo") return benchEcho(args[0]);
  assert(command in COMMANDS, `no command '${command}'`);
  try {
    await using c = await connect();
    await COMMANDS[command](c, ...args);
  } catch (error) {
    if (command !== "call" || !(error instanceof OpdError)) throw error;
    console.log(`error ${error.code} ${error.message}`);
  }
}

void main(process.argv[2], ...process.argv.slice(3));
