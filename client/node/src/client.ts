// The client: what a program holds, and all that it can ask of the daemon.
import { runOperator, untied } from "./call";
import {
  type DType,
  type Nested,
  type TensorData,
  type TensorOptions,
  type TypedArray,
  pack,
} from "./elements";
import { Code, OpdError, describe, invalid } from "./errors";
import type { Frame, REDISPATCH } from "./frame";
import { Host } from "./host";
import type { Invocation } from "./invocation";
import { type ConnectOptions, type Options, type RegisterOptions, checkOptions } from "./options";
import type { Registration } from "./registration";
import { type Job, Session } from "./session";
import { socketPath } from "./socket-path";
import { Tensor, secure } from "./tensor";
import { isLarge, put } from "./transfer";
import { type Kwargs, type Value, isKwargs } from "./values";

const PROTOCOL = 1;
const CONNECT_TIMEOUT_MS = 10_000;

export interface Info {
  version: string;
  protocol: number;
  cpu_capability: string;
  threads: number;
  limits: Record<string, number>;
}

export type Stats = Record<
  "connections" | "handles" | "tensor_bytes" | "registrations" | "frames",
  number
>;

export type Table = Record<
  string,
  { kind: "kernel" | "fallthrough" | "none"; registration: number | null }
>;

export interface CallOptions extends Options {
  kwargs?: Kwargs;
}

/** A last argument that is a plain object has the keyword arguments, and may have a `signal`. */
export interface Operator {
  <R = Tensor>(...args: (Value | Readonly<Record<string, Value | AbortSignal>>)[]): Promise<R>;
  readonly [overload: string]: Operator;
}

/** `ops.aten.add` is an operator, and `ops()` lists them all. */
export interface Ops {
  (options?: Options): Promise<string[]>;
  readonly [namespace: string]: { readonly [name: string]: Operator };
}

export type KernelResult = Value | typeof REDISPATCH | void;

/** Makes each property of `target` on first use. */
function lazily<T extends object>(target: T, make: (name: string) => unknown): T {
  const made = new Map<string, unknown>();
  return new Proxy(target, {
    get(_, name) {
      // `await`, `JSON.stringify` and `String` look for these, and must not call an operator.
      if (typeof name === "symbol" || ["then", "toJSON", "toString", "valueOf"].includes(name))
        return Reflect.get(target, name) as unknown;
      if (!made.has(name)) made.set(name, make(name));
      return made.get(name);
    },
  });
}

/** A count past 32 bits is decoded as a bigint. */
function counts<K extends string>(map: Record<K, number>): Record<K, number> {
  const entries = Object.entries(map).map(([name, count]) => [name, Number(count)]);
  return Object.fromEntries(entries) as Record<K, number>;
}

function checkFunction(what: string, value: unknown): void {
  if (typeof value !== "function")
    throw invalid(`${what}: expected a function, got ${describe(value)}`);
}

/** With no name, the daemon would take a registration for that of a fallback. */
function checkName(op: unknown): void {
  if (typeof op !== "string") throw invalid(`expected an operator's name, got ${describe(op)}`);
}

function checkArguments(op: string, args: unknown): void {
  if (args !== undefined && !Array.isArray(args))
    throw invalid(`${op}: expected an array of arguments, got ${describe(args)}`);
}

/** One connection to the daemon. It keeps the process alive only while it waits or hosts kernels. */
export class Client {
  readonly #session: Session;
  readonly #host: Host;
  readonly #ops: Ops;

  /** @internal */
  constructor(session: Session) {
    this.#session = session;
    this.#host = new Host(session);
    const list = (options?: Options): Promise<string[]> => session.ask("ops", {}, options);
    this.#ops = lazily(list, (namespace) =>
      lazily({}, (name) => {
        const op = `${namespace}::${name}`;
        return lazily(this.#operator(op), (overload) => this.#operator(`${op}.${overload}`));
      }),
    ) as Ops;
  }

  get ops(): Ops {
    return this.#ops;
  }

  get socket(): string {
    return this.#session.connection.path;
  }

  /** Resolves with the reason once the connection has ended, by `close` or otherwise. */
  get closed(): Promise<OpdError> {
    return this.#session.connection.closed;
  }

  /** The frame of the kernel that is running. */
  get frame(): Frame {
    const frame = (this.#session.scope().parent as Invocation | undefined)?.frame;
    if (!frame) throw new OpdError(Code.FailedPrecondition, "there is a frame only in a kernel");
    return frame;
  }

  async info(options?: Options): Promise<Info> {
    const info = await this.#session.ask<Info>("info", {}, options);
    return { ...info, limits: counts(info.limits) };
  }

  async stats(options?: Options): Promise<Stats> {
    return counts(await this.#session.ask<Stats>("stats", {}, options));
  }

  /** Restarts this client's random generator. Only the seed's low 64 bits count. */
  async manualSeed(seed: number | bigint, options?: Options): Promise<void> {
    if (typeof seed !== "bigint" && !Number.isSafeInteger(seed))
      throw invalid(`expected an integer as the seed, got ${describe(seed)}`);
    await this.#session.ask("seed", { seed: BigInt.asIntN(64, BigInt(seed)) }, options);
  }

  schema(op: string, options?: Options): Promise<string> {
    return this.#session.ask("schema", { op }, options);
  }

  table(op: string, options?: Options): Promise<Table> {
    return this.#session.ask("table", { op }, options);
  }

  /** Gives the operator's one result, or an array of several. Tensors stay in the daemon. */
  async call<R = Tensor>(op: string, args?: readonly Value[], options?: CallOptions): Promise<R> {
    checkArguments(op, args);
    const scope = this.#session.scope(options, "kwargs");
    op = untied(op, args, options?.kwargs);
    const fields = { op, include: scope.include, exclude: scope.exclude };
    const call = { method: "call", op, fields, args, kwargs: options?.kwargs } as const;
    return (await runOperator(this.#session, scope, call)) as R;
  }

  /** Makes a tensor in the daemon. An array over 1 MB is borrowed until this settles. */
  async tensor<D extends DType = DType>(
    data: TypedArray | Nested | TensorData,
    options?: TensorOptions<D> & Options,
  ): Promise<Tensor<D>> {
    const session = this.#session;
    const scope = session.scope(options, "dtype", "shape", "device");
    const packed = secure(session, pack(data, options));
    const job: Job<Tensor<D>> = async (operation) => {
      const handle = session.handles.reserve();
      try {
        await put(operation, handle, packed);
      } catch (error) {
        handle.disown();
        throw error;
      }
      return new Tensor(session, handle);
    };
    const exclusive = isLarge(session, packed.bytes.length);
    return await session.perform("tensor", scope, job, { exclusive });
  }

  /** Gives `options` to all that `body` asks of this client, however late. */
  with<T>(options: Options, body: () => T): T {
    checkFunction("the body", body);
    return this.#session.scopes.run(this.#session.scope(options), body);
  }

  include<T>(keys: string | readonly string[], body: () => T): T {
    return this.with({ include: keys }, body);
  }

  exclude<T>(keys: string | readonly string[], body: () => T): T {
    return this.with({ exclude: keys }, body);
  }

  define(schema: string): Promise<Registration> {
    return this.#host.declare("define", { schema });
  }

  /** Serves `op` at `key` with a plain or async function of every argument, in schema order. */
  async kernel<A extends unknown[] = Tensor[]>(
    op: string,
    key: string,
    kernel: (...args: A) => KernelResult | Promise<KernelResult>,
    options: RegisterOptions = {},
  ): Promise<Registration> {
    checkName(op);
    checkFunction("the kernel", kernel);
    return await this.#host.register(op, key, (frame) => kernel(...(frame.args as A)), options);
  }

  /** Serves every operator that has no kernel of its own at `key`. */
  async fallback(
    key: string,
    fallback: (frame: Frame) => KernelResult | Promise<KernelResult>,
    options: RegisterOptions = {},
  ): Promise<Registration> {
    checkFunction("the fallback", fallback);
    return await this.#host.register(undefined, key, fallback, options);
  }

  /** Makes `op` skip `key`. With null for `op`, it is the key's fallback. */
  async fallthrough(
    op: string | null,
    key: string,
    { override }: Pick<RegisterOptions, "override"> = {},
  ): Promise<Registration> {
    if (op !== null) checkName(op);
    return await this.#host.declare("register", { op, key, kind: "fallthrough", override });
  }

  /** Fails what is pending with Unavailable. The client's tensors and registrations end. */
  async close(): Promise<void> {
    this[Symbol.dispose]();
    await this.closed;
  }

  [Symbol.dispose](): void {
    this.#session.connection.close(Code.Unavailable, "the client is closed");
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** @internal */
  [Symbol.for("nodejs.util.inspect.custom")](): string {
    return `Client(${this.socket})`;
  }

  #operator(op: string): (...args: Value[]) => Promise<unknown> {
    return (...args) => {
      const last: unknown = args.at(-1);
      if (!isKwargs(last)) return this.call(op, args);
      const { signal, ...rest } = last as Record<string, unknown>;
      const options =
        signal instanceof AbortSignal ? { signal, kwargs: rest as Kwargs } : { kwargs: last };
      return this.call(op, args.slice(0, -1), options);
    };
  }
}

/** Connects to the daemon, at the socket given or the default one. */
export async function connect(options: string | ConnectOptions = {}): Promise<Client> {
  const given = typeof options === "string" ? { socket: options } : options;
  checkOptions(given, ["socket", "signal", "timeout"]);
  const { socket, signal, timeout = CONNECT_TIMEOUT_MS } = given;
  const session = new Session(socketPath(socket));
  const client = new Client(session);
  try {
    const { protocol, version, limits } = await session.ask<Info>("info", {}, { signal, timeout });
    if (protocol !== PROTOCOL) {
      const theirs = `opd ${version} at ${client.socket} speaks protocol version ${protocol}`;
      const ours = `this package speaks protocol version ${PROTOCOL}`;
      throw new OpdError(Code.FailedPrecondition, `${theirs}, but ${ours}`);
    }
    session.setLimits(counts(limits));
    return client;
  } catch (error) {
    await client.close();
    throw error;
  }
}
