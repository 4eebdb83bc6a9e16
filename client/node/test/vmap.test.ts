// vmap and batching rules.
import assert from "node:assert/strict";
import { test } from "node:test";
import { inspect } from "node:util";
import { type Client, Code, REDISPATCH, type Tensor, type VmapOptions, connect } from "../src";
import { fails, gate, startClient } from "./support";

const values = async (result: Tensor | Promise<Tensor>) => (await result).toArray();

const ROWS = [
  [1, 2, 3],
  [4, 5, 6],
];
const DOUBLED = ROWS.map((row) => row.map((value) => 2 * value));

/** Gives the shapes that the kernel of t::twice has been called with. */
async function hostTwice(c: Client): Promise<string[]> {
  const shapes: string[] = [];
  await c.define("t::twice(Tensor x) -> Tensor");
  await c.kernel("t::twice", "CPU", (x) => (shapes.push(x.shape.join()), c.ops.aten.add(x, x)));
  return shapes;
}

test("vmap maps the dimensions given, through arrays and objects", async () => {
  await using c = await startClient();
  const [x, y] = [await c.tensor(ROWS), await c.tensor([10, 20])];
  assert.deepEqual(await values(c.vmap((row) => c.ops.aten.dot(row, row))(x)), [14, 77]);

  const f = async ({ column, bias }: Record<string, Tensor>, alpha: number) => ({
    sums: [await c.ops.aten.add(column, bias, { alpha }), column],
    bias,
    alpha,
  });
  const inDims = [{ column: -1, bias: null }, null];
  const outDims = { sums: [1, 0], bias: 0, alpha: null };
  const { sums, bias, alpha } = await c.vmap(f, { inDims, outDims })({ column: x, bias: y }, 2);
  assert.deepEqual(await values(sums[0]), [
    [21, 22, 23],
    [44, 45, 46],
  ]);
  assert.deepEqual(await values(sums[1]), [
    [1, 4],
    [2, 5],
    [3, 6],
  ]);
  assert.deepEqual([await values(bias), alpha], [Array(3).fill([10, 20]), 2]);

  await c.vmap((row) => c.ops.aten.add_.Tensor(row, { other: row }))(x);
  assert.deepEqual(await values(x), DOUBLED);
});

test("levels nest, and those of other tasks stay apart", async () => {
  await using c = await startClient();
  const [x, y] = [await c.tensor([1, 2]), await c.tensor([1, 10, 100])];
  const outer = (b: Tensor) => c.vmap((p) => c.vmap((q) => c.ops.aten.mul(p, q))(b));
  const [xy, yx] = await Promise.all([outer(y)(x), outer(x)(y)]);
  assert.deepEqual(await values(xy), [
    [1, 10, 100],
    [2, 20, 200],
  ]);
  assert.deepEqual(await values(yx), [
    [1, 2],
    [10, 20],
    [100, 200],
  ]);
});

test("a batched tensor prints, has no data, and ends with its level", async () => {
  await using c = await startClient();
  const x = await c.tensor(ROWS);
  let escaped!: Tensor;
  const f = async (row: Tensor) => {
    escaped = await c.ops.aten.neg(row);
    assert.equal(inspect(escaped), "Tensor(float32 [3], batched)");
    for (const use of [row.read(), row.item(), row.write([1, 2, 3])])
      await fails(use, Code.InvalidArgument, /a batched tensor has no data/);
    assert.throws(() => row.data, /a batched tensor has no data/);
    assert.equal((await c.stats()).levels, 1);
    throw new RangeError("mine");
  };
  await assert.rejects(c.vmap(f)(x), RangeError);
  await fails(c.ops.aten.neg(escaped), Code.InvalidArgument, /aten::neg.*escaped its vmap/);
  const { levels, handles } = await c.stats();
  assert.deepEqual([levels, handles], [0, 1]);
});

test("vmap says which argument or result is wrong, and leaves nothing behind", async () => {
  await using c = await startClient();
  const [x, y] = [await c.tensor(ROWS), await c.tensor([1, 2, 3])];
  const loop: unknown[] = [];
  loop.push(loop);
  const cases: [unknown[], VmapOptions, RegExp][] = [
    [[x, y], {}, /sizes differ: 2 in arguments\[0\], and 3 in arguments\[1\]/],
    [[{ x }], { inDims: 2 }, /arguments\[0\]\.x: shape \[2, 3\] has no dimension 2/],
    [[x, 5], {}, /arguments\[1\]: expected a Tensor, or null as its dimension, got 5/],
    [[x], { inDims: [0, 0] }, /has the items \[0\], but its dimensions are for \[0, 1\]/],
    [[x], { inDims: [[0]] }, /arguments\[0\] is one tensor/],
    [[x], { inDims: 0.5 }, /expected an integer or null/],
    [[x], { inDims: null }, /at least one tensor/],
    [[loop], {}, /nests more than/],
    [[x], { outDims: [null] }, /result\[0\] is batched, but its dimension is null/],
    [[x, x], { outDims: [0, 2] }, /result\[1\].*dimension 2/],
    [[x], { randomness: "some" as never }, /randomness/],
    [[x], { in_dims: 1 } as never, /unknown option 'in_dims'/],
  ];
  for (const [args, options, message] of cases)
    await fails(
      c.vmap((...all: unknown[]) => all, options)(...args),
      Code.InvalidArgument,
      message,
    );
  const { levels, handles } = await c.stats();
  assert.deepEqual([levels, handles], [0, 2]);
});

test("randomness must be asked for", async () => {
  await using c = await startClient();
  const x = await c.tensor(ROWS);
  const draw = async (randomness?: VmapOptions["randomness"]) =>
    (await values(c.vmap<[Tensor]>(() => c.ops.aten.rand([4]), { randomness })(x))) as number[][];
  await assert.rejects(draw(), /aten::rand/);
  const [same, different] = [await draw("same"), await draw("different")];
  assert.deepEqual(same[0], same[1]);
  assert.notDeepEqual(different[0], different[1]);
});

test("a rule takes the place of the slow fallback, at every level", async () => {
  await using c = await startClient();
  const shapes = await hostTwice(c);
  const x = await c.tensor(ROWS);
  const twice = (row: Tensor) => c.ops.t.twice(row);
  await assert.rejects(c.vmap(twice, { fallback: false })(x), /t::twice/);
  assert.deepEqual(await values(c.vmap(twice)(x)), DOUBLED);
  assert.deepEqual(shapes.splice(0), ["3", "3"]);
  assert.deepEqual((await c.stats()).fallbacks, [{ op: "t::twice", key: "BatchRule", calls: 1 }]);

  const schema = await c.schema("t::twice", { key: "BatchRule" });
  assert.equal(schema, "t::twice(Tensor x, int? x_bdim) -> (Tensor, int?)");
  const batched: boolean[] = [];
  const rule = async (all: Tensor, dim: number | null) => {
    batched.push(all.batched);
    return [await twice(all), dim];
  };
  await c.batchRule("t::twice", rule, { data: true });
  const nested = c.vmap(c.vmap(twice), { inDims: 1, outDims: 1, fallback: false });
  assert.deepEqual(await values(nested(x)), DOUBLED);
  assert.deepEqual([shapes, batched], [["2,3"], [true, false]]);

  const cover = async () => {
    await fails(c.frame.call(), Code.InvalidArgument, /use client.call/);
    return c.frame.redispatch<[Tensor, number]>(c.frame.args);
  };
  await c.batchRule("t::twice", cover, { override: true });
  assert.deepEqual(await values(c.vmap(twice, { fallback: false })(x)), DOUBLED);
});

test("a rule may take lists, and write in place", async () => {
  await using c = await startClient();
  await c.define("t::bump_(Tensor(a!) x, Tensor[] by) -> Tensor(a!)");
  let dims: unknown;
  await c.batchRule("t::bump_", async (x: Tensor, dim: number, by: Tensor[], byDims: unknown) => {
    dims = [dim, byDims];
    for (const term of by) await c.ops.aten.add_(x, term);
  });
  const [x, one] = [await c.tensor([1, 2]), await c.tensor(1)];
  const y = await c.vmap((a) => c.ops.t.bump_(a, [a, one]))(x);
  assert.deepEqual(
    [await values(x), await values(y), dims],
    [
      [3, 5],
      [3, 5],
      [0, [0, null]],
    ],
  );
});

test("a kernel may use vmap, under its caller's level and mode", async () => {
  await using c = await startClient();
  await using host = await connect(c.socket);
  await using tool = await connect(c.socket);
  await hostTwice(host);
  await host.define("t::each(Tensor x) -> Tensor");
  await host.kernel(
    "t::each",
    "CPU",
    host.vmap((item) => host.ops.t.twice(item)),
  );
  const seen: string[] = [];
  await tool.createMode("m", ({ op, args }) => {
    if (op.startsWith("t::")) seen.push(`${op} ${inspect(args[0])}`);
    return REDISPATCH;
  });
  const y = c.vmap((row) => c.ops.t.each(row), { modes: "m" })(await c.tensor(ROWS));
  assert.deepEqual(await values(y), DOUBLED);
  assert.deepEqual(seen, Array(2).fill("t::each Tensor(float32 [3])"));
  assert.equal((await c.stats()).levels, 0);
});

test("a level ends when its call is aborted, or its rule's host goes", async () => {
  await using c = await startClient();
  const host = await connect(c.socket);
  await host.define("t::hang(Tensor x) -> Tensor");
  let [entered, enter] = gate();
  await host.batchRule("t::hang", () => (enter(), new Promise<never>(() => {})));
  const x = await c.tensor(ROWS);
  const hang = (row: Tensor) => c.ops.t.hang(row);

  const controller = new AbortController();
  void entered.then(() => controller.abort());
  await assert.rejects(c.vmap(hang, { signal: controller.signal })(x), { name: "AbortError" });
  assert.equal((await c.stats()).levels, 0);

  [entered, enter] = gate();
  void entered.then(() => host.close());
  await fails(c.vmap(hang)(x), Code.Unavailable);
  const { levels, handles } = await c.stats();
  assert.deepEqual([levels, handles], [0, 1]);
});
