// msgpack-RPC on one socket, in both directions.
//
// Note [Numbers on the wire]: every number goes out as a float and every bigint as an integer, so
// the sender decides, and -0 survives. The daemon takes a whole float wherever it needs an integer.
import { Decoder, Encoder } from "@msgpack/msgpack";
import { type Socket, connect } from "node:net";
import { type Address, unreachable } from "./address";
import { Code, OpdError } from "./errors";
import { Framer } from "./framer";

export type Fields = Record<string, unknown>;

export interface Request {
  id: number;
  chunks: Uint8Array[];
}

/** Binary data in `result` is borrowed until this returns. */
export type Settle = (error: OpdError | null, result?: unknown) => void;

/** Binary data is borrowed until this returns. `floats` is `fields` with a bigint for each float. */
export type Serve = (id: number, fields: unknown, floats: unknown) => void;

const REQUEST = 0;
const RESPONSE = 1;
const NOTIFICATION = 2;
const BIN32 = 0xc6;
const UINT64 = 0xcf;
const READ_SIZE = 256 << 10;
const KEEP_ALIVE_MS = 30_000;
const FREES_PER_MESSAGE = 1024;

const encoder = new Encoder({
  useBigInt64: true,
  forceIntegerToFloat: true,
  ignoreUndefined: true,
});
const decoder = new Decoder({ useBigInt64: true });

function encode(kind: number, ...rest: unknown[]): Buffer {
  return Buffer.from(encoder.encodeSharedRef([BigInt(kind), ...rest]));
}

/** The decoder gives 2.0 and 2 alike. With its floats relabelled, a message shows which is which. */
function decodeFloatsAsBigints(message: Uint8Array, floats: readonly number[]): unknown[] {
  const copy = message.slice();
  for (const offset of floats) copy[offset] = UINT64;
  return decoder.decode(copy) as unknown[];
}

export class Connection {
  /** Resolves, with the reason, once the socket has closed. */
  readonly closed: Promise<OpdError>;
  readonly path: string;
  serve: Serve | undefined;
  /** A failed write closes the socket unread, so the daemon's last words can be lost. */
  cutOff = false;
  readonly #socket: Socket;
  readonly #pending = new Map<number, Settle>();
  #failure: OpdError | undefined;
  #lastId = 0;
  #holds = 0;
  #frees: number[] = [];
  /** The daemon has said so, and itself refuses what it will not run. */
  #stopping = false;

  constructor(address: Address) {
    const path = (this.path = address.name);
    const framer = new Framer((message, floats) => this.#receive(message, floats));
    const buffer = Buffer.allocUnsafeSlow(READ_SIZE);
    const callback = (length: number): boolean => {
      try {
        framer.push(buffer, length);
      } catch (error) {
        this.close(Code.Unavailable, `${path} doesn't speak opd's protocol: ${String(error)}`);
      }
      return true;
    };
    const place = address.tcp
      ? { ...address.tcp, noDelay: true, keepAlive: true, keepAliveInitialDelay: KEEP_ALIVE_MS }
      : { path };
    this.#socket = connect({ ...place, onread: { buffer, callback } }).unref();
    let connected = false;
    this.#socket.on("connect", () => (connected = true));
    this.#socket.on("error", ({ code }: NodeJS.ErrnoException) => {
      this.cutOff = connected;
      if (connected) return;
      const failure = unreachable(address, code);
      this.close(failure.code, failure.message);
    });
    this.closed = new Promise((resolve) => {
      this.#socket.on("close", () => {
        const how = this.#stopping ? "has stopped" : "went away";
        resolve(this.close(Code.Unavailable, `the daemon at ${path} ${how}`));
      });
    });
  }

  /** Keeps the process alive until the matching `release`. */
  hold(): void {
    if (this.#holds++ === 0) this.#socket.ref();
  }

  release(): void {
    if (--this.#holds === 0) this.#socket.unref();
  }

  /** Copies `fields`. `data`, which becomes one more field, is borrowed until the reply. */
  prepare(method: string, fields: Fields, data?: Uint8Array): Request {
    const id = (this.#lastId = (this.#lastId % 0x7fffffff) + 1);
    if (!data) return { id, chunks: [encode(REQUEST, BigInt(id), method, [fields])] };
    // The message ends in a nil of one byte, whose place the data takes.
    const head = encode(REQUEST, BigInt(id), method, [{ ...fields, data: null }]);
    head[head.length - 1] = BIN32;
    const length = Buffer.allocUnsafe(4);
    length.writeUInt32BE(data.length);
    return { id, chunks: [head, length, data] };
  }

  /** Calls `settle` once, and never before returning. */
  send({ id, chunks }: Request, settle: Settle): void {
    if (this.#failure) return queueMicrotask(() => settle(this.#copyOfFailure()));
    this.#write(chunks);
    this.#pending.set(id, settle);
  }

  /** Asks the daemon to stop a request, if it is pending. Its answer still comes. */
  cancel(id: number): void {
    if (this.#pending.has(id)) this.#write([encode(NOTIFICATION, "cancel", [{ request: id }])]);
  }

  respond(id: number, error: [Code, string] | null, result: unknown): void {
    this.#write([encode(RESPONSE, BigInt(id), error, result)]);
  }

  /** The notice goes ahead of this tick's next message, in the same write, or else alone. */
  free(id: number): void {
    if (this.#failure) return;
    const count = this.#frees.push(id);
    if (count === 1) process.nextTick(this.#sendFrees);
    else if (count === FREES_PER_MESSAGE) this.#sendFrees();
  }

  readonly #sendFrees = (): void => {
    if (this.#frees.length) this.#write([]);
  };

  /** Fails every request, now and later, with the first reason given. Gives that reason. */
  close(code: Code, message: string): OpdError {
    if (this.#failure) return this.#failure;
    this.#failure = new OpdError(code, message);
    this.#socket.uncork();
    this.#socket.destroy();
    for (const settle of this.#pending.values()) settle(this.#copyOfFailure());
    this.#pending.clear();
    return this.#failure;
  }

  #copyOfFailure(): OpdError {
    const { code, message } = this.#failure!;
    return new OpdError(code, message);
  }

  #write(chunks: Uint8Array[]): void {
    if (this.#failure) return;
    if (this.#frees.length) {
      const notice = encode(NOTIFICATION, "free", [{ ids: this.#frees }]);
      this.#frees = [];
      chunks = [chunks.length ? Buffer.concat([notice, chunks[0]]) : notice, ...chunks.slice(1)];
    }
    // A lone request goes at once. One of a burst shares a system call with the rest.
    if ((this.#pending.size > 0 || chunks.length > 1) && !this.#socket.writableCorked) {
      this.#socket.cork();
      queueMicrotask(() => this.#socket.uncork());
    }
    for (const chunk of chunks) this.#socket.write(chunk);
  }

  #receive(bytes: Uint8Array, floats: readonly number[]): void {
    if (this.#failure) return;
    const message = decoder.decode(bytes) as [number, number, unknown, unknown];
    const [kind, id, , body] = message;
    if (kind === REQUEST) {
      const shadow = floats.length ? decodeFloatsAsBigints(bytes, floats)[3] : body;
      return this.serve?.(id, (body as unknown[])[0], (shadow as unknown[])[0]);
    }
    if (kind === NOTIFICATION) return void (this.#stopping ||= (id as unknown) === "stopping");
    if (kind !== RESPONSE) throw new Error("expected a request or a response");
    const error = message[2] as [Code, string] | null;
    if (error && id === 0) return void this.close(...error);
    const settle = this.#pending.get(id);
    this.#pending.delete(id);
    settle?.(error && new OpdError(...error), body);
  }
}
