// The packed artifact, installed outside the checkout, and the manual's examples.
import assert from "node:assert/strict";
import { copyFileSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { MODEL, PACKAGE, run, startClient, temporaryFolder } from "./support";

const CONSUMER = `import { connect, type Tensor } from "opd";
export async function main(): Promise<Float32Array> {
  await using c = await connect();
  await c.kernel("a::b", "CPU", (x: Tensor<"float32">, n: number) => x.data.map((v) => v * n));
  using y = await c.ops.aten.add<Tensor<"float32">>([1], await c.tensor([2]), { alpha: 2 });
  return await y.read();
}`;

test("the installed package", async (t) => {
  await using c = await startClient();
  const cwd = temporaryFolder();
  const env = { ...process.env, OPD_SOCKET: c.socket };
  const node = async (...args: string[]) =>
    (await run(process.execPath, args, { cwd, env })).stdout;

  // The dependency is packed too, so that the test needs no registry.
  await run("tar", ["cf", "msgpack.tar", "-C", join(PACKAGE, "node_modules/@msgpack"), "msgpack"], {
    cwd,
  });
  const quiet = ["--ignore-scripts", "--offline", "--no-audit", "--silent"];
  const packed = await run("npm", ["pack", ...quiet, PACKAGE], { cwd });
  writeFileSync(join(cwd, "package.json"), "{}");
  await run("npm", ["install", ...quiet, "./msgpack.tar", packed.stdout.trim()], { cwd });

  await t.test("runs its example", async () => {
    copyFileSync(join(cwd, "node_modules/opd/examples/quickstart.mjs"), join(cwd, "example.mjs"));
    assert.equal(await node("example.mjs"), "linear: [ 1, 5 ]\ntwice: [ 2, 10 ]\n");
  });

  await t.test("has the daemon's version", async () => {
    const version = await node("-p", "require('opd/package.json').version");
    assert.equal(version.trim(), (await c.info()).version);
  });

  await t.test("prints what the manual says", async () => {
    const manual = readFileSync(join(PACKAGE, "../../docs/node.md"), "utf8");
    const source = [...manual.matchAll(/```js\n(.*?)```/gs)].map((match) => match[1]).join("");
    const promised = [...source.matchAll(/console\.log.*; \/\/ (.*\n)/g)].map((match) => match[1]);
    assert(promised.length > 5);
    writeFileSync(join(cwd, "manual.mjs"), source);
    copyFileSync(MODEL, join(cwd, "linear.safetensors"));
    assert.equal(await node("manual.mjs"), promised.join(""));
  });

  await t.test("type-checks from both kinds of module, without Node.js's own types", async () => {
    const files = ["consumer.mts", "consumer.cts"];
    for (const file of files) writeFileSync(join(cwd, file), CONSUMER);
    const flags = ["--noEmit", "--strict", "--skipDefaultLibCheck", "--module", "node16"];
    assert.equal(await node(require.resolve("typescript/bin/tsc"), ...flags, ...files), "");
  });
});
