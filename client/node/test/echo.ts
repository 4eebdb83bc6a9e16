// The benchmark's peer: a bare msgpack echo between two Node.js processes on a Unix socket.
// One small message is in flight at a time, so neither end spends anything on framing.
import { Decoder, Encoder } from "@msgpack/msgpack";
import { fork } from "node:child_process";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { temporaryFolder } from "./support";

const encoder = new Encoder();
const decoder = new Decoder();

export interface Echo extends Disposable {
  send(message: unknown): Promise<unknown>;
}

export async function startEcho(): Promise<Echo> {
  const path = join(temporaryFolder(), "echo.sock");
  const server = fork(__filename, [path]);
  await once(server, "message");
  let answer: (message: unknown) => void;
  const buffer = new Uint8Array(65536);
  const callback = (length: number): boolean => {
    answer(decoder.decode(buffer.subarray(0, length)));
    return true;
  };
  const socket = connect({ path, onread: { buffer, callback } });
  return {
    send: (message) =>
      new Promise((resolve) => {
        answer = resolve;
        socket.write(encoder.encodeSharedRef(message));
      }),
    [Symbol.dispose]() {
      socket.destroy();
      server.disconnect();
    },
  };
}

if (require.main === module) {
  process.on("disconnect", () => process.exit());
  createServer((socket) => {
    socket.on("data", (bytes) => socket.write(encoder.encodeSharedRef(decoder.decode(bytes))));
  }).listen(process.argv[2], () => process.send?.("ready"));
}
