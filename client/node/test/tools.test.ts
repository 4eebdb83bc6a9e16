// explain, layers and watch.
import assert from "node:assert/strict";
import { test } from "node:test";
import { Code, REDISPATCH, type Tensor, type WatchedCall } from "../src";
import { fails, startClient } from "./support";

test("explain sees the layers around it, and runs no kernel", async () => {
  await using c = await startClient("--max-message", "64K");
  const refuse = () => assert.fail("a kernel ran");
  await c.createKey("k", { above: "Python" });
  const kernel = await c.kernel("aten::neg", "k", refuse);
  await c.createMode("m", refuse);
  const layers = (await c.layers()).filter(({ owner }) => owner.pid === process.pid);
  assert.deepEqual(
    layers.map(({ kind, name }) => `${kind} ${name}`),
    ["key k", "mode m"],
  );

  const large = new Float32Array(1e5);
  const { op, kernels } = await c.inMode("m", () => c.explain("neg", [large], { include: "k" }));
  assert.deepEqual([op, kernels[0].registration], ["aten::neg", kernel.id]);
  assert.deepEqual(
    kernels.flatMap(({ mode }) => mode ?? []),
    ["m"],
  );
  assert.equal((await c.stats()).handles, 0);

  const first = async (row: Tensor) => (await c.explain("abs", [row])).kernels[0].kind;
  assert.equal(await c.vmap(first, { outDims: null })(await c.tensor([1])), "vmap");
  await fails(c.explain("nonesuch"), Code.NotFound, /nonesuch/);
});

test("a watch gives the calls that pass its filters, and holds up none", async () => {
  await using c = await startClient();
  await c.createMode("m", () => REDISPATCH);
  const { registrations } = await c.stats();
  const watch = await c.watch({ op: "neg", pid: process.pid, minNs: 0 });
  const seen: WatchedCall[] = [];
  const reading = (async () => {
    for await (const call of watch) if (seen.push(call) === 601) break;
  })();
  await c.ops.aten.abs([1]);
  await c.call("neg", [[1, 2]], { modes: "m" });
  await Promise.all(Array.from({ length: 600 }, () => c.ops.aten.neg([1])));
  await reading;
  const { op, keys, tensors, status } = seen[0];
  assert.deepEqual([op, keys, status, watch.lost], ["aten::neg", ["Python", "CPU"], "OK", 0]);
  assert.deepEqual(tensors, [{ dtype: "float32", shape: [2], device: "cpu" }]);
  assert.equal((await c.stats()).registrations, registrations);
});

test("a watch tells of calls that it lost, and ends by removal or by its signal", async () => {
  await using c = await startClient();
  const controller = new AbortController();
  const slow = await c.watch({ errors: true });
  const aborted = await c.watch({ errors: true, signal: controller.signal });
  await c.define("t::same(Tensor x) -> Tensor");
  await c.fallthrough("aten::neg", "BatchRule", { override: true });
  await c.vmap((item) => c.ops.aten.neg(item))(await c.tensor(new Float32Array(17_000)));
  await fails(c.ops.t.same([1]), Code.Unimplemented);

  const statuses = [];
  for await (const { status } of slow) {
    statuses.push(status);
    await slow.remove();
  }
  assert.deepEqual(statuses, ["UNIMPLEMENTED"]);
  assert(slow.lost > 600);

  const calls = aborted[Symbol.asyncIterator]();
  await calls.next();
  const next = calls.next();
  controller.abort();
  await assert.rejects(next, { name: "AbortError" });
  assert.equal((await c.stats()).registrations, 2);
});
