// Loading, publishing and calling programs.
import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { Code, connect } from "../src";
import { MODEL, fails, run, startClient, temporaryFolder, until } from "./support";

const text = 'program() -> Tensor\n %w = weight "w"\n return %w';

test("a published model outlasts its client, until it is replaced or unloaded", async () => {
  await using c = await startClient();
  const publisher = await connect(c.socket);
  const loaded = await publisher.publish("m", { file: MODEL });
  await publisher.close();
  assert.deepEqual(loaded, { op: "program::m", schema: "program::m(Tensor x) -> Tensor" });
  assert.deepEqual(await (await c.ops.program.m(new Float32Array([1, 2, 3]))).toArray(), [1, 5]);
  assert.deepEqual(await c.programs(), [
    { name: "m", ...loaded, instructions: 3, weight_bytes: 24, published: true },
  ]);

  const other = { text, tensors: { w: new Int32Array([7]) } };
  await fails(c.publish("m", other), Code.AlreadyExists);
  await c.publish("m", other, { replace: true });
  assert.equal(await (await c.ops.program.m()).item(), 7);
  await c.unload("m");
  await fails(c.unload("m"), Code.NotFound);
});

test("a loaded program shares its tensors, until it is removed", async () => {
  await using c = await startClient();
  const w = await c.tensor([1]);
  const program = await c.load({ text, tensors: { w } });
  await w.write([2]);
  assert.equal(await (await program.call()).item(), 2);
  await program.remove();
  await fails(program.call(), Code.NotFound);
});

test("weights may be larger than a message", async () => {
  await using c = await startClient("--max-message", "64K");
  const w = Float32Array.from({ length: 100_001 }, (_, i) => i);
  const entry = { dtype: "F32", shape: [w.length], data_offsets: [0, w.byteLength] };
  const header = Buffer.from(JSON.stringify({ w: entry }));
  const length = BigUint64Array.of(BigInt(header.length));
  const file = join(temporaryFolder(), "w.safetensors");
  writeFileSync(file, Buffer.concat([Buffer.from(length.buffer), header, Buffer.from(w.buffer)]));
  const program = await c.load({ text, file });
  await until(async () => (await c.stats()).handles === 0);
  assert.deepEqual(await (await program.call()).read(), w);
});

test("a bad file is refused by name, and leaves nothing", async () => {
  await using c = await startClient();
  const folder = temporaryFolder();
  const publish = (name: string) => c.publish("m", { file: join(folder, name) });
  writeFileSync(join(folder, "cut"), readFileSync(MODEL).subarray(0, -1));
  writeFileSync(join(folder, "empty"), "");
  await run("mkfifo", [join(folder, "pipe")]);
  await fails(publish("missing"), Code.NotFound, /no such file.*missing/);
  await fails(publish("pipe"), Code.InvalidArgument, /pipe: it is not a regular file/);
  await fails(publish("cut"), Code.InvalidArgument, /cut: /);
  await fails(publish("empty"), Code.InvalidArgument, /empty: /);
  await fails(c.publish("m", MODEL as never), Code.InvalidArgument, /expected \{ text \}/);
  await until(async () => (await c.stats()).tensor_bytes === 0);
});
