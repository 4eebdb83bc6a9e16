// Bursts, cancellation, and the life of a connection.
import { decode, encode } from "@msgpack/msgpack";
import assert from "node:assert/strict";
import { once } from "node:events";
import { chmodSync, mkdirSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { type Client, Code, type Tensor, connect } from "../src";
import {
  PACKAGE,
  fails,
  gate,
  run,
  startClient,
  startDaemon,
  temporaryFolder,
  until,
} from "./support";

/** Serves `t::wait`, which gives its argument once the function returned here is called. */
async function serveWait(c: Client): Promise<() => void> {
  const [opened, open] = gate();
  await c.define("t::wait(Tensor x) -> Tensor");
  await c.kernel("t::wait", "CPU", (x) => opened.then(() => x));
  return open;
}

async function script(body: string, env: object): Promise<string> {
  const source = `const { connect } = require(${JSON.stringify(PACKAGE)});
    (async () => { ${body} })().catch((error) => console.log(error.name, error.message))`;
  const options = { env: { TMPDIR: temporaryFolder(), ...env }, timeout: 20_000 };
  return (await run(process.execPath, ["-e", source], options)).stdout.trim();
}

test("more calls than the daemon would hold may be pending at once", async () => {
  const { socket } = await startDaemon();
  const body = `const c = await connect(), x = await c.tensor([1]);
    const all = await Promise.all(Array.from({ length: 70000 }, (_, i) => c.ops.aten.add(x, i)));
    console.log(await all.at(-1).item())`;
  assert.equal(await script(body, { OPD_SOCKET: socket }), "70000");
});

test("bursts on many streams and inside kernels keep within lowered limits", async () => {
  await using c = await startClient("--max-pending", "32", "--max-streams", "4");
  const burst = <T>(length: number, make: (i: number) => Promise<T>) =>
    Promise.all(Array.from({ length }, (_, i) => make(i)));
  await c.define("t::f(Tensor x) -> Tensor");
  await c.kernel("t::f", "CPU", async (x) => (await burst(40, (i) => c.ops.aten.add(x, i)))[39]);
  const { signal } = new AbortController();
  const results = await burst(100, (i) => c.call("t::f", [[i]], { stream: i % 50, signal }));
  assert.deepEqual(
    await burst(100, (i) => results[i].item()),
    results.map((_, i) => i + 39),
  );
});

test("an aborted call rejects at once and leaks no handle", async () => {
  await using c = await startClient();
  const open = await serveWait(c);
  const controller = new AbortController();
  const { signal } = controller;
  const large = new Float32Array(2e6);
  const calls = [
    c.ops.t.wait([1], { signal }),
    c.tensor(large, { signal }),
    c.with({ signal }, () => c.ops.aten.neg(large)),
  ];
  await until(async () => (await c.stats({ stream: 1 })).frames === 1);
  controller.abort();
  calls.push(c.call("neg", [[1]], { signal }));
  await Promise.all(calls.map((call) => assert.rejects(call, { name: "AbortError" })));
  assert.equal((await c.stats()).frames, 0); // in the aborted call's stream
  open();
  await c.info();
  await until(async () => (await c.stats()).handles === 0);
});

test("a timeout ends a call and frees its stream", async () => {
  await using c = await startClient();
  const open = await serveWait(c);
  await fails(c.call("t::wait", [[1]], { timeout: 20 }), Code.DeadlineExceeded);
  assert.equal((await c.stats()).frames, 0);
  open();
  assert.equal(await (await c.call("t::wait", [[1]], { timeout: Infinity })).item(), 1);
});

test("when the daemon dies every call fails, and a new client refuses the old tensors", async () => {
  const daemon = await startDaemon();
  const c = await connect(daemon.socket);
  const open = await serveWait(c);
  const definition = await c.define("t::other() -> ()");
  const x = await c.tensor([1]);
  const calls: Promise<Tensor>[] = Array.from({ length: 3000 }, () => c.ops.t.wait(x));
  calls.push(c.tensor(new Float32Array(2e6)));
  daemon.process.kill("SIGKILL");
  await Promise.all(calls.map((call) => fails(call, Code.Unavailable, /went away/)));
  assert.equal((await c.closed).code, Code.Unavailable);
  open();
  await fails(x.read(), Code.Unavailable);
  await definition.remove();

  await sleep(50);
  await startDaemon([], daemon.socket);
  await using again = await connect(daemon.socket);
  await again.tensor([2]);
  await fails(again.ops.aten.neg(x), Code.InvalidArgument, /belongs to another client/);
});

test("closing fails what is pending", async () => {
  const c = await startClient();
  await serveWait(c);
  await Promise.all([fails(c.ops.t.wait([1]), Code.Unavailable, /client is closed/), c.close()]);
  await c.close();
});

test("connecting says why it failed", async (t) => {
  const path = join(temporaryFolder(), "other.sock");
  await fails(connect(path), Code.Unavailable, /other\.sock[^]*Start one with: opd &/);
  await fails(connect(path + "x".repeat(100)), Code.InvalidArgument, /longer than 107 bytes/);
  let answer = (id: unknown): Uint8Array | string =>
    encode([1, id, null, { protocol: 7, version: "9.0.0" }]);
  const server = createServer((socket) => {
    socket.on("error", () => {});
    socket.once("data", (bytes) => socket.write(answer((decode(bytes) as unknown[])[1])));
  });
  t.after(() => server.close());
  await once(server.listen(path), "listening");
  await fails(connect(path), Code.FailedPrecondition, /protocol version 7.*protocol version 1/);
  answer = () => "HTTP/1.1 400 Bad Request\r\n";
  await fails(connect(path), Code.Unavailable, /doesn't speak opd's protocol/);
  answer = () => "";
  await fails(connect({ socket: path, timeout: 20 }), Code.DeadlineExceeded);

  await using only = await startClient("--max-connections", "1");
  await assert.rejects(connect(only.socket), /max-connections/);
});

test("the default socket is found as the daemon finds it", async () => {
  const TMPDIR = temporaryFolder();
  const folder = join(TMPDIR, `opd-${process.geteuid?.()}`);
  mkdirSync(folder, 0o700);
  const { socket } = await startDaemon([], join(folder, "opd.sock"));
  const body = "console.log((await connect()).socket)";
  assert.equal(await script(body, { TMPDIR }), socket);
  chmodSync(folder, 0o755);
  assert.match(await script(body, { TMPDIR }), /^PermissionDenied .* mode 0700$/);
  assert.equal(await script(body, { XDG_RUNTIME_DIR: folder }), socket);
});

test("a client keeps the process alive just while it hosts a kernel", async () => {
  const { socket } = await startDaemon();
  const body = `const c = await connect();
    await c.define("t::f() -> ()");
    const kernel = await c.kernel("t::f", "CPU", () => {});
    setTimeout(() => kernel.remove().then(() => console.log("lived")), 50).unref()`;
  assert.equal(await script(body, { OPD_SOCKET: socket }), "lived");
});
