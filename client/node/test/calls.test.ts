// Calls, values and tensors.
import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate as nextTurn } from "node:timers/promises";
import { inspect } from "node:util";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { Code, type DType, type Tensor, float } from "../src";
import { fails, startClient, until } from "./support";

const values = async (result: Promise<Tensor>) => (await result).toArray();

test("an operator is called by name, by overload and with keyword arguments", async () => {
  await using c = await startClient();
  const { aten } = c.ops;
  const w = await c.tensor(new Float32Array([1, 0, 0.5, 1]), { shape: [2, 2] });
  assert.deepEqual(await values(aten.linear([1, 2], w, undefined)), [1, 2.5]);
  assert.deepEqual(await values(aten.add.Tensor([1], [2], { alpha: 3 })), [7]);
  assert.deepEqual(await values(c.call("add", [[1], [2]], { kwargs: { alpha: 3 } })), [7]);
  assert.deepEqual(await values(aten.reshape(w, [4])), [1, 0, 0.5, 1]);
  assert.deepEqual(await values(aten.cat([[1], new Float32Array([2])])), [1, 2]);
  assert.equal(inspect(w), "Tensor(float32 [2, 2])");
  assert((await c.ops()).includes("aten::mm"));
  assert.match(await c.schema("mm"), /^aten::mm\(/);
  assert.equal((await c.table("mm")).CPU.kind, "kernel");
  assert.equal(await Promise.resolve(aten.mm), aten.mm);
});

test("a seed makes random numbers repeat", async () => {
  await using c = await startClient();
  const drawn = async (seed: number | bigint) => {
    await c.manualSeed(seed);
    return values(c.ops.aten.rand([4]));
  };
  assert.deepEqual(await drawn(-1), await drawn(2n ** 64n - 1n));
  assert.notDeepEqual(await drawn(0), await drawn(1));
  await assert.rejects(c.manualSeed(0.5), { code: Code.InvalidArgument });
});

test("a tensor knows its shape after resize_", async () => {
  await using c = await startClient();
  const x = await c.tensor([1, 2]);
  await c.ops.aten.resize_(x, [3]);
  assert.deepEqual([x.shape, await x.toArray()], [[3], [1, 2, 0]]);
});

test("numbers keep their kind, sign and every bit", async () => {
  await using c = await startClient();
  const { add, mul, div, clone } = c.ops.aten;
  assert.deepEqual(await values(mul([1n], 2)), [2n]);
  assert.deepEqual(await values(mul([1n], float(2))), [2]);
  assert.deepEqual(await values(add([1n], 2 ** 40)), [2n ** 40n + 1n]);
  assert.deepEqual(await values(add([2n ** 62n, 1], 1)), [2n ** 62n + 1n, 2n]);
  assert.deepEqual(await values(div([1], -0)), [-Infinity]);
  assert.deepEqual(await values(clone([-0, NaN])), [-0, NaN]);
  assert.deepEqual(await values(clone([true, false])), [true, false]);
});

test("every dtype goes there and back", async () => {
  await using c = await startClient();
  const dtypes = "uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64".split(" ");
  for (const dtype of dtypes as DType[]) {
    const x = await c.tensor([[1, 100]], { dtype });
    const again = await c.tensor(await x.read(), { dtype });
    assert.deepEqual(await values(c.ops.aten._to_copy(again, { dtype: "float32" })), [1, 100]);
    assert.deepEqual(await x.toArray(), dtype === "int64" ? [[1n, 100n]] : [[1, 100]]);
  }
  assert.deepEqual(await values(c.tensor(Uint8Array.of(0, 2), { dtype: "bool" })), [false, true]);
  assert.deepEqual(await values(c.tensor(Float64Array.of(1, 2, 3).subarray(1))), [2, 3]);
  assert.deepEqual(await values(c.tensor(runInNewContext("Int8Array.of(4)") as Int8Array)), [4]);
  assert.deepEqual(await values(c.tensor([[], []])), [[], []]);
  assert.equal(await (await c.tensor(2.5)).item(), 2.5);
});

test("bad input is refused with its cause", async () => {
  await using c = await startClient();
  const { neg } = c.ops.aten;
  const cycle: unknown[] = [];
  cycle.push(cycle);
  const cases: [() => Promise<unknown>, RegExp][] = [
    [() => c.tensor([[1, 2], [3]]), /expected length 2 at depth 1, got an array of length 1/],
    [() => c.tensor([1, "2" as never]), /element 1: .* got the string "2"/],
    [() => c.tensor([300], { dtype: "uint8" }), /300 doesn't fit uint8/],
    [() => c.tensor([2 ** 53], { dtype: "int64" }), /safe integers and bigints/],
    [() => c.tensor([2n ** 63n]), /doesn't fit int64/],
    [() => c.tensor([1], { shape: [2] }), /shape \[2\] needs 2 elements, got 1/],
    [() => c.tensor([1], { dtype: "float" as never }), /expected a dtype/],
    [() => c.tensor([1], "float64" as never), /expected options/],
    [() => c.tensor(cycle as never), /at most 16 dimensions/],
    [() => neg(cycle as never), /nest more than/],
    [() => neg(new Uint32Array(1)), /aten::neg: argument 0: a Uint32Array has no dtype/],
    [() => neg(2n ** 63n), /doesn't fit int64/],
    [() => neg(neg([1]) as never), /is an await missing/],
    [() => c.call("add", [[1], [1]], { alpha: 2 } as never), /unknown option 'alpha'/],
    [() => c.call("neg", [[1]], { timeout: -1 }), /expected milliseconds/],
    [() => c.ops.aten.mv([[1]], [1, 2]), /^aten::mv: argument 'vec'/],
    [async () => (await c.tensor([1], { device: "meta" })).read(), /meta tensor has no data/],
  ];
  for (const [attempt, message] of cases) await fails(attempt(), Code.InvalidArgument, message);
  await fails(c.ops.no.such(), Code.NotFound, /no::such/);
});

test("a small array may be reused as soon as the call has started", async () => {
  await using c = await startClient();
  const array = new Float32Array([1]);
  const large = new Float32Array(1e6);
  const results = [c.ops.aten.add(array, large), c.ops.aten.clone(array), c.tensor(array)];
  array[0] = 9;
  for (const result of results) assert.equal((await (await result).read())[0], 1);
});

test("large tensors move in pieces, in order with other work, and leave nothing", async () => {
  await using c = await startClient("--max-message", "64K");
  const data = new Int32Array(300_001).map((_, i) => i).subarray(1);
  {
    using x = await c.tensor(data, { shape: [500, 600] });
    using turned = await c.ops.aten.t(x);
    assert.deepEqual((await turned.read()).slice(0, 2), Int32Array.of(1, 601));
    const work = [x.read(), x.write(new Int32Array(data.length)), x.read()];
    assert.deepEqual(await Promise.all(work), [data, undefined, new Int32Array(data.length)]);
    using joined = await c.ops.aten.cat(new Array<Int32Array>(50).fill(data.subarray(0, 2000)));
    assert.deepEqual(joined.shape, [100_000]);
    await fails(c.ops.aten.mm(data, data), Code.InvalidArgument);
  }
  assert.equal((await c.stats()).handles, 0);
});

test("an out follows its resizing", async () => {
  await using c = await startClient();
  const out = await c.tensor([]);
  await c.ops.aten.add([[1, 2]], [1], { out });
  assert.deepEqual(await out.toArray(), [[2, 3]]);
});

test("a freed tensor is refused, but serves the calls already started", async () => {
  await using c = await startClient();
  const x = await c.tensor([1]);
  const sum = c.ops.aten.add(x, new Float32Array(1e6));
  x.free();
  x.free();
  await fails(x.read(), Code.NotFound, /has been freed/);
  assert.equal((await (await sum).read())[999_999], 1);
});

test("collected tensors are freed", async () => {
  await using c = await startClient();
  setFlagsFromString("--expose-gc");
  const collect = runInNewContext("gc") as () => void;
  const kept = await c.tensor([1]);
  for (let i = 0; i < 100; i++) await c.ops.aten.neg(kept);
  await until(async () => {
    collect();
    await nextTurn();
    return (await c.stats()).handles <= 2;
  });
  assert.equal(await kept.item(), 1);
});

test("a loop that frees nothing doesn't fill the daemon", async () => {
  await using c = await startClient("--max-memory", "2G");
  for (let i = 0; i < 400; i++) await c.ops.aten.empty([2_000_000]);
  assert((await c.stats()).handles < 250);
});

test("a write converts by value, and refuses another shape", async () => {
  await using c = await startClient();
  const x = await c.tensor([[0, 0]]);
  await x.write({ data: new Uint16Array([0x3c00, 0x4000]), dtype: "float16" });
  assert.deepEqual(await x.toArray(), [[1, 2]]);
  await fails(x.write([[3], [4]]), Code.InvalidArgument, /expected shape \[1, 2\], got \[2, 1\]/);
});

test("everyday calls that fit two overloads need no name", async () => {
  await using c = await startClient();
  const { aten } = c.ops;
  const x = await aten.to(await aten.arange(1, 4), { dtype: "float64" });
  assert.deepEqual([x.dtype, await x.toArray()], ["float64", [1, 2, 3]]);
  assert.equal(await values(aten.var(x, 0)), 1);
  assert.equal(await values(aten.var(x, 0, { unbiased: false })), 2 / 3);
});
