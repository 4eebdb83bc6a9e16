// Kernels, layers and frames.
import assert from "node:assert/strict";
import { test } from "node:test";
import { inspect } from "node:util";
import { type Client, Code, OpdError, REDISPATCH, type Tensor, connect, float } from "../src";
import { fails, gate, startClient } from "./support";

type Floats = Tensor<"float32">;

const values = async (result: Promise<Tensor>) => (await result).toArray();

async function serve(c: Client, schema: string, kernel: (...args: never[]) => unknown) {
  await c.define(`t::${schema}`);
  const op = `t::${schema.split("(")[0]}`;
  return c.kernel(op, "CompositeExplicitAutograd", kernel as () => void);
}

test("a kernel gets its arguments, and its results are read by the schema", async () => {
  await using c = await startClient();
  let seen: unknown[] = [];
  const schema =
    "f(Tensor[] xs, int n, str s, int[] k=[1, 2], *, float? e=None) -> (Tensor, Tensor[], int, float, int[])";
  await serve(c, schema, (xs: Tensor[], ...rest: unknown[]) => {
    seen = [inspect(xs[0]), ...rest];
    return [[[1, 2]], [xs[0], Int8Array.of(5)], rest[0], 2, [3, 2 ** 40]];
  });
  const [a, [b, d], ...rest] = await c.ops.t.f<[Tensor, Tensor[]]>([[7]], 2n ** 60n + 1n, "é");
  assert.deepEqual(seen, ["Tensor(float32 [1]) [ 7 ]", 2n ** 60n + 1n, "é", [1, 2], null]);
  assert.deepEqual([a.dtype, await a.toArray()], ["float32", [[1, 2]]]);
  assert.deepEqual([await b.toArray(), await d.read()], [[7], Int8Array.of(5)]);
  assert.deepEqual(rest, [2n ** 60n + 1n, 2, [3, 2 ** 40]]);
});

test("a plain kernel takes and gives a large tensor", async () => {
  await using c = await startClient("--max-message", "2M");
  await serve(c, "f(Tensor x) -> Tensor", (x: Floats) => {
    x.data.reverse();
    return x;
  });
  const data = new Float32Array(1e6).map((_, i) => i);
  using x = await c.tensor(data);
  using y = await c.ops.t.f(x);
  assert.deepEqual(await x.read(), data);
  assert.deepEqual(await y.read(), data.reverse());
  assert.equal((await c.stats()).handles, 2);
});

test("writes through data and through nested calls reach the caller in order", async () => {
  await using c = await startClient();
  await serve(
    c,
    "f_(Tensor(a!) x, Tensor(b!)[] rest) -> Tensor(a!)",
    async (x: Floats, rest: Floats[]) => {
      const { data } = x;
      data[0] = 5;
      await Promise.all([c.ops.aten.add_(x, 1), c.ops.aten.add_(x, 1)]);
      data[0] *= 10;
      rest[0].data.fill(3);
    },
  );
  for (const length of [2, 300_000]) {
    const [x, other] = [await c.tensor(new Float32Array(length)), await c.tensor([0])];
    await c.ops.t.f_(x, [other]);
    assert.deepEqual([...(await x.read()).slice(0, 2), await other.item()], [70, 2, 3]);
  }
});

test("a kernel's failure reaches the caller with its stack and code", async () => {
  await using c = await startClient();
  await serve(c, "plain() -> ()", function culprit() {
    throw new TypeError("boom");
  });
  await serve(c, "coded() -> ()", () => Promise.reject(new OpdError(Code.OutOfRange, "far")));
  await serve(c, "nested() -> ()", () => c.ops.t.coded());
  await serve(c, "short() -> (int, int)", () => 1);
  await serve(c, "nothing() -> Tensor", () => {});
  await fails(c.ops.t.plain(), Code.Unknown, /TypeError: boom\n +at culprit /);
  await fails(c.ops.t.nested(), Code.OutOfRange, /far/);
  await fails(c.ops.t.short(), Code.Internal, /expected an array of 2 results, got 1/);
  await fails(c.ops.t.nothing(), Code.Internal, /expected Tensor/);
});

test("kernels call their own client and each other's without deadlock", async () => {
  await using c = await startClient();
  await using d = await connect(c.socket);
  await serve(
    c,
    "ping(int n) -> int",
    async (n: number) => n && 1 + (await c.ops.t.pong<number>(n - 1)),
  );
  await serve(d, "pong(int n) -> int", (n: number) => d.ops.t.ping(n));
  const depths = Array.from({ length: 20 }, (_, i) => i);
  const calls = depths.map((n) => c.call("t::ping", [n], { stream: n % 3 }));
  assert.deepEqual(await Promise.all(calls), depths);
});

test("work that outlives its kernel stands alone, without the borrowed tensors", async () => {
  await using c = await startClient();
  const [returned, resume] = gate();
  let later!: Promise<unknown>;
  await serve(c, "f(Tensor x) -> ()", (x: Tensor) => {
    later = returned.then(async () => {
      await fails(x.read(), Code.NotFound, /kernel that has returned/);
      assert.throws(() => c.frame, /only in a kernel/);
      return values(c.ops.aten.neg([1]));
    });
  });
  assert.equal(await c.ops.t.f([1]), undefined);
  resume();
  assert.deepEqual(await later, [-1]);
});

test("a layer sees included calls, and each way down gives the same answer", async () => {
  await using c = await startClient();
  const seen: string[] = [];
  const ways = [
    () => REDISPATCH,
    () => c.frame.redispatch(),
    () => c.frame.redispatch(c.frame.args),
    () => c.frame.redispatch(undefined, { keys: ["CPU"] }),
    () => c.frame.call(c.frame.args, { exclude: c.frame.key }),
  ];
  for (const way of ways) {
    await using layer = await c.fallback(
      "Tracer",
      ({ op, keys }) => {
        seen.push(`${op} ${keys.join()}`);
        return way() as Promise<Tensor>;
      },
      { override: true },
    );
    assert.equal((await c.table("neg")).Tracer.registration, layer.id);
    const x = await c.tensor([1]);
    await c.include("Tracer", async () => {
      assert.deepEqual(await values(c.ops.aten.add.Tensor([1n], float(2), { alpha: 3 })), [7]);
      assert.deepEqual(await values(c.ops.aten.add.Tensor([1n], 2)), [3n]);
      await c.exclude("Tracer", () => c.ops.aten.add_.Tensor(x, 1));
      await c.ops.aten.add_.Tensor(x, 1);
    });
    assert.equal(await x.item(), 3);
    const ops = ["add.Tensor", "add.Tensor", "add_.Tensor"];
    assert.deepEqual(
      seen.splice(0),
      ops.map((op) => `aten::${op} CPU,Tracer`),
    );
  }
});

test("a fallthrough skips a layer, and removal uncovers what was there", async () => {
  await using c = await startClient();
  const override = { override: true };
  const neg = () => values(c.call("neg", [[1]], { include: "Tracer" }));
  await fails(
    c.fallback("Tracer", () => [7]),
    Code.PermissionDenied,
  );
  const layer = await c.fallback("Tracer", () => [7], override);
  assert.deepEqual(await neg(), [7]);
  for (const op of ["neg", null]) {
    using skip = await c.fallthrough(op, "Tracer", override);
    assert.deepEqual([await neg(), (await c.table("neg")).Tracer.registration], [[-1], skip.id]);
  }
  assert.deepEqual(await neg(), [7]);
  await layer.remove();
  await layer.remove();
  assert.deepEqual(await neg(), [-1]);
});

test("a kernel registered without data reads its arguments itself", async () => {
  await using c = await startClient();
  await c.define("t::f(Tensor x) -> Tensor");
  const kernel = (x: Tensor) => {
    assert.throws(() => x.data, /use await tensor.read/);
    return x.read();
  };
  await c.kernel("t::f", "CPU", kernel, { data: false });
  assert.deepEqual(await values(c.ops.t.f([4])), [4]);
});

test("a Meta kernel gives a shape with no data", async () => {
  await using c = await startClient();
  await c.define("t::f(Tensor x) -> Tensor");
  await c.kernel("t::f", "Meta", ({ dtype, shape, device }) => ({
    dtype,
    shape: [2, ...shape],
    device,
  }));
  const x = await c.tensor({ shape: [1e9], dtype: "int8", device: "meta" });
  assert.equal(String(await c.ops.t.f(x)), "Tensor(int8 [2, 1000000000] on meta)");
});

test("a typed array is refused where the operator writes", async () => {
  await using c = await startClient();
  await serve(c, "fill(Tensor x, Tensor(a!) y) -> ()", (x: Floats, y: Floats) =>
    y.data.set(x.data),
  );
  for (const length of [2, 1 << 19]) {
    const data = new Float32Array(length).fill(1);
    const x = await c.ops.aten.add(data, data);
    await fails(c.ops.aten.add_(data, 1), Code.InvalidArgument, /'self': the operator writes/);
    await fails(c.ops.aten.add(x, 1, { out: { data } }), Code.InvalidArgument, /'out': the op/);
    await fails(c.ops.t.fill(x, data), Code.InvalidArgument, /'y': the operator writes/);
    await Promise.all([c.ops.t.fill(data, x), c.ops.aten.mul_(x, 5)]);
    assert.equal((await x.read())[1], 5);
  }
});

test("a kernel may call through the client that is waiting for it", async () => {
  await using c = await startClient();
  await using other = await connect(c.socket);
  await serve(c, "down(Tensor x, int n) -> Tensor", async (x: Floats, n: number) =>
    n ? (await other.ops.t.down(x.data, n - 1)).read() : x,
  );
  assert.deepEqual(await values(other.call("t::down", [[7], 3], { timeout: 5000 })), [7]);
});

test("a call on a borrowed tensor is nested, even from another context", async () => {
  await using c = await startClient();
  const [started, start] = gate();
  let lent!: Floats;
  const worker = started.then(() => c.ops.aten.mul_(lent, 10));
  await serve(c, "grow(Tensor(a!) x) -> ()", async (x: Floats) => {
    (lent = x).data[0]++;
    start();
    await worker;
    x.data[0]++;
  });
  const x = await c.tensor([1]);
  await c.call("t::grow", [x], { timeout: 5000 });
  assert.equal(await x.item(), 21);
});

test("a change to data survives a nested call that writes other elements meanwhile", async () => {
  await using c = await startClient();
  let outer!: Floats;
  await serve(c, "outer(Tensor(a!) x) -> ()", (x: Floats) => c.ops.t.inner((outer = x)));
  await serve(c, "inner(Tensor(a!) x) -> ()", (x: Floats) => {
    outer.data[0] = 9;
    x.data[1] = 7;
  });
  const x = await c.tensor([1, 2]);
  await c.ops.t.outer(x);
  assert.deepEqual(await x.toArray(), [9, 7]);
});

test("batch_norm's update of its statistics is kept or refused", async () => {
  await using c = await startClient();
  const train = (x: Tensor, mean: Tensor | Float32Array, variance: Tensor) =>
    c.ops.aten.batch_norm(x, null, null, mean, variance, true, 0.5, 0, false);
  for (const channels of [1, 300_000]) {
    const [x, variance] = [await c.ops.aten.ones([2, channels]), await c.ops.aten.ones([channels])];
    const call = train(x, new Float32Array(channels), variance);
    await assert.rejects(call, /'running_mean': the operator writes it/);
  }
  const kernel = (x: Floats, ...rest: Floats[]) => {
    rest[2].data[0] = 6;
    return x;
  };
  await c.kernel("aten::batch_norm", "CPU", kernel, { override: true });
  const mean = await c.tensor([0]);
  await train(await c.tensor([[0], [4]]), mean, await c.tensor([0]));
  assert.deepEqual(await mean.toArray(), [6]);
});
