// Keys of one's own, backends, modes and autocast.
import assert from "node:assert/strict";
import { test } from "node:test";
import { Code, type Frame, type Handler, REDISPATCH, type Tensor, connect } from "../src";
import { PACKAGE, fails, run, startClient, until } from "./support";

const values = async (result: Promise<Tensor>) => (await result).toArray();

function noting(seen: string[], label: string): Handler {
  return ({ op }) => (seen.push(`${label} ${op}`), REDISPATCH);
}

test("a key of one's own serves those who include it, until it ends", async () => {
  await using c = await startClient();
  await using tool = await connect(c.socket);
  const seen: string[] = [];
  const low = await tool.createKey("low", { above: "Python" });
  await tool.createKey("high", { above: "low" });
  await tool.fallback("high", (frame) => (seen.push(frame.key, ...frame.keys), REDISPATCH));
  const kernel = await tool.kernel("aten::neg", "low", () => [7]);
  assert.deepEqual(await values(c.ops.aten.neg([1])), [-1]);
  assert.deepEqual(await values(c.include(["high", "low"], () => c.ops.aten.neg([1]))), [7]);
  assert.deepEqual(seen, ["high", "CPU", "low", "high"]);
  assert.equal((await c.table("aten::neg")).low.registration, kernel.id);
  assert.equal((await c.stats()).keys, 2);

  await low.remove();
  await kernel.remove(); // which went with the key
  await fails(c.call("neg", [[1]], { include: "low" }), Code.NotFound, /low/);
});

test("a key for everyone needs override, and ends with its client", async () => {
  await using c = await startClient();
  const tool = await connect(c.socket);
  const options = { above: "Python", everyone: true };
  await fails(tool.createKey("all", options), Code.PermissionDenied, /override/);
  await tool.createKey("all", { ...options, override: true });
  await tool.kernel("aten::neg", "all", () => [7]);
  assert.deepEqual(await values(c.ops.aten.neg([1])), [7]);
  await tool.close();
  await until(async () => (await c.stats()).keys === 0);
  assert.deepEqual(await values(c.ops.aten.neg([1])), [-1]);
});

test("a named backend runs its own kernels, and counts those that it takes from the CPU", async () => {
  await using c = await startClient();
  await c.nameBackend("toy", "PrivateUse2");
  await c.kernel("aten::neg", "toy", () => ({ data: [7, 8], device: "toy" }));
  const x = await c.tensor([1, 2], { device: "toy" });
  await fails(c.ops.aten.mul(x, x), Code.Unimplemented, /aten::mul/);
  await c.cpuFallback("toy");
  const y = await c.ops.aten.mul(await c.ops.aten.neg(x), x);
  assert.deepEqual([y.device, await y.toArray()], ["privateuse2", [7, 16]]);
  const { fallbacks } = await c.stats();
  assert.deepEqual(fallbacks, [{ op: "aten::mul.Tensor", key: "PrivateUse2", calls: 1 }]);
});

test("modes run newest first, and see neither their own calls nor other tasks'", async () => {
  await using c = await startClient();
  await using other = await connect(c.socket);
  const seen: string[] = [];
  await other.createMode("old", noting(seen, "old"));
  await c.createMode("new", async (frame) => {
    seen.push(`new ${frame.op}`);
    return c.ops.aten.abs(await frame.call());
  });
  const inside = c.inMode("old", () => c.inMode("new", () => c.ops.aten.neg([1])));
  const outside = c.ops.aten.exp([0]);
  assert.deepEqual([await values(inside), await values(outside)], [[1], [1]]);
  assert.deepEqual(seen.splice(0), ["new aten::neg", "old aten::neg", "old aten::abs"]);

  await c.inMode("old", () => c.call("neg", [[1]], { exclude: "Python" }));
  await c.exclude("Python", () => c.call("ones", [[1]], { modes: "old" }));
  assert.deepEqual(seen, ["old aten::ones"]);
});

test("a mode's table has one handler for each operator, and one for the rest", async () => {
  await using c = await startClient();
  const seen: string[] = [];
  const echo = ({ args: [x] }: Frame) => (x as Tensor).data;
  const mode = await c.createMode("m", { "aten::neg": echo }, { data: true });
  const under = (op: string) => values(c.call(op, [[-3]], { modes: mode.name }));
  assert.deepEqual([await under("neg"), await under("abs")], [[-3], [3]]);
  const rest = await mode.handle("*", noting(seen, "rest"));
  assert.deepEqual([await under("neg"), await under("abs")], [[-3], [3]]);
  await rest.remove();
  await under("abs");
  assert.deepEqual(seen, ["rest aten::abs"]);
  await fails(mode.handle("neg", echo, { name: "again" }), Code.AlreadyExists, /'echo'.*'again'/);

  await mode.remove();
  await fails(under("neg"), Code.NotFound, /unknown mode 'm'/);
  await fails(c.createMode("m", { neg: echo, nonesuch: echo }), Code.NotFound, /nonesuch/);
  await fails(c.createMode("m", { neg: 1 as never }), Code.InvalidArgument, /handler of neg/);
  const { modes, registrations } = await c.stats();
  assert.deepEqual([modes, registrations], [0, 0]);
  await c.createMode("m");
  await fails(mode.handle("abs", echo), Code.NotFound, /has ended/);
});

test("a process can exit once its key and its mode are removed", async () => {
  await using c = await startClient();
  const program = `require(process.argv[1]).connect(process.argv[2]).then(async (c) => {
    const layers = [await c.createKey("k", { above: "Python" }), await c.createMode("m", () => {})];
    await c.fallback("k", () => {});
    for (const layer of layers) await layer.remove();
    console.log((await c.stats()).registrations);
  })`;
  const args = ["-e", program, PACKAGE, c.socket];
  assert.equal((await run(process.execPath, args, { timeout: 60_000 })).stdout, "0\n");
});

test("autocast nests, and reaches the calls of a kernel", async () => {
  await using c = await startClient();
  await c.define("t::square(Tensor x) -> Tensor");
  await c.kernel("t::square", "CPU", (x) => c.ops.aten.mm(x, x));
  const dtype = async () => (await c.ops.t.square([[2]])).dtype;
  const off = <T>(body: () => T) => c.autocast(false, body);
  assert.equal(await dtype(), "float32");
  assert.equal(await c.autocast("bfloat16", dtype), "bfloat16");
  assert.equal(await c.autocast("bfloat16", () => off(dtype)), "float32");
  assert.equal(await off(() => c.autocast("float16", dtype)), "float16");
  await fails(c.autocast("int8" as never, dtype), Code.InvalidArgument, /autocast.*int8/);
});
