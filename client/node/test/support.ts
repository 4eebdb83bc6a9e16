// Private daemons and folders for the tests. They end with the process.
import assert from "node:assert/strict";
import { type ChildProcess, execFile, spawn } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import type { Socket } from "node:net";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { type Client, Code, OpdError, connect } from "../src";

export const PACKAGE = resolve(__dirname, "../..");
/** A model file that takes [a, b, c] to [a, b + c]. */
export const MODEL = resolve(PACKAGE, "../../tests/fixtures/linear.safetensors");
export const run = promisify(execFile);

const cleanups: (() => void)[] = [];
process.on("exit", () => cleanups.reverse().forEach((cleanup) => cleanup()));

export function temporaryFolder(): string {
  const folder = mkdtempSync(join(tmpdir(), "opd-node-"));
  cleanups.push(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

export interface Daemon {
  socket: string;
  process: ChildProcess;
}

export async function startDaemon(
  flags: string[] = [],
  socket = join(temporaryFolder(), "opd.sock"),
): Promise<Daemon> {
  const program = resolve(PACKAGE, "../..", process.env.OPD_BUILD ?? "build", "opd");
  const child = spawn(program, ["--socket", socket, ...flags], {
    stdio: ["ignore", "ignore", "pipe"],
    env: { ...process.env, OPD_TCP: "", OPD_GROUP: "", OPD_LOG_LEVEL: "", OPD_LOG_FORMAT: "" },
  });
  cleanups.push(() => child.kill("SIGKILL"));
  await new Promise<void>((ready, failed) => {
    let log = "";
    child.stderr.on("data", (chunk) => {
      log += String(chunk);
      if (log.includes("event=ready")) ready();
    });
    child.once("close", () => {
      failed(new Error(`the daemon did not start: ${log}`));
    });
  });
  child.unref();
  (child.stderr as Socket).unref();
  return { socket, process: child };
}

/** A client of a daemon of its own, which goes when the client does. */
export async function startClient(...flags: string[]): Promise<Client> {
  const daemon = await startDaemon(flags);
  const client = await connect(daemon.socket);
  void client.closed.then(() => daemon.process.kill());
  return client;
}

export function fails(work: Promise<unknown>, code: Code, message = /./): Promise<void> {
  return assert.rejects(work, (error) => {
    assert(error instanceof OpdError, String(error));
    assert.match(error.message, message);
    assert.deepEqual([error.code, error.name], [code, Code[code]]);
    return true;
  });
}

export async function until(condition: () => Promise<boolean>): Promise<void> {
  for (let tries = 0; !(await condition()); tries++) {
    assert(tries < 2000, "the condition never held");
    await sleep(5);
  }
}

/** A promise, and the function that resolves it. */
export function gate(): [Promise<void>, () => void] {
  let open!: () => void;
  return [new Promise((resolve) => (open = resolve)), open];
}
