// The client: what a program holds, and all that it can ask of the daemon.
import { type Call, explainCall, runOperator, untied } from "./call";
import {
  type DType,
  type Nested,
  type TensorData,
  type TensorOptions,
  type TypedArray,
  pack,
} from "./elements";
import { Code, OpdError, describe, invalid } from "./errors";
import type { Frame, Handler, KernelResult } from "./frame";
import { Host } from "./host";
import type { Invocation } from "./invocation";
import { type Handlers, type Mode, createMode } from "./mode";
import { type CallOptions, type Ops, makeOps } from "./ops";
import {
  type KeyOptions,
  type Options,
  type RegisterOptions,
  checkFunction,
  checkName,
  checkOptions,
} from "./options";
import {
  type Loaded,
  Program,
  type ProgramSource,
  type ProgramSummary,
  loadProgram,
} from "./program";
import type { Registration } from "./registration";
import { type Explanation, type Info, type Layer, type Stats, type Table, counts } from "./reports";
import { BATCH_RULE } from "./schema";
import { type Scope, callFields } from "./scope";
import type { Job, Session } from "./session";
import { Tensor, secure } from "./tensor";
import { isLarge, put } from "./transfer";
import type { Value } from "./values";
import { type VmapOptions, vmap } from "./vmap";
import { type Watch, type WatchOptions, beginWatch } from "./watch";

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
    this.#ops = makeOps(list, (op, args, options) => this.call(op, args, options));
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
    return counts(await this.#session.ask<Info>("info", {}, options));
  }

  async stats(options?: Options): Promise<Stats> {
    return counts(await this.#session.ask<Stats>("stats", {}, options));
  }

  /** Every key, backend and mode, from the highest priority down. */
  async layers(options?: Options): Promise<Layer[]> {
    return counts(await this.#session.ask<Layer[]>("layers", {}, options));
  }

  /** Restarts this client's random generator. Only the seed's low 64 bits count. */
  async manualSeed(seed: number | bigint, options?: Options): Promise<void> {
    if (typeof seed !== "bigint" && !Number.isSafeInteger(seed))
      throw invalid(`expected an integer as the seed, got ${describe(seed)}`);
    await this.#session.ask("seed", { seed: BigInt.asIntN(64, BigInt(seed)) }, options);
  }

  /** With the `key` "BatchRule", it is the schema of the operator's batching rules. */
  schema(op: string, { key, ...options }: Options & { key?: string } = {}): Promise<string> {
    return this.#session.ask("schema", { op, key }, options);
  }

  table(op: string, options?: Options): Promise<Table> {
    return this.#session.ask("table", { op }, options);
  }

  /** Gives the operator's one result, or an array of several. Tensors stay in the daemon. */
  async call<R = Tensor>(op: string, args?: readonly Value[], options?: CallOptions): Promise<R> {
    const [scope, call] = this.#prepare(op, args, options);
    return (await runOperator(this.#session, scope, { method: "call", ...call })) as R;
  }

  /** Says which keys and kernels the call would meet, and runs none. */
  async explain(op: string, args?: readonly Value[], options?: CallOptions): Promise<Explanation> {
    return await explainCall(this.#session, ...this.#prepare(op, args, options));
  }

  /** Begins to record the calls of all clients that pass the filters. */
  watch(options: WatchOptions = {}): Promise<Watch> {
    return beginWatch(this.#session, this.#host, options);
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

  /** Loads a program that lasts until it is removed. With no `name`, the daemon picks one. */
  async load(source: ProgramSource, options?: Options & { name?: string }): Promise<Program> {
    const scope = this.#session.scope(options, "name");
    return await loadProgram(this.#session, scope, source, { name: options?.name }, (loaded) => {
      const registration = this.#host.adopt(Number(loaded.registration));
      return new Program(loaded, registration, (...call) => this.call(...call));
    });
  }

  /** Loads a program that outlasts this client. Any client calls it as `ops.program[name]`. */
  async publish(
    name: string,
    source: ProgramSource,
    options?: Options & { replace?: boolean },
  ): Promise<Loaded> {
    checkName(name);
    const scope = this.#session.scope(options, "replace");
    const fields = { name, publish: true, replace: options?.replace };
    return await loadProgram(this.#session, scope, source, fields, ({ op, schema }) => ({
      op,
      schema,
    }));
  }

  /** Removes a published program. Calls that are running finish. */
  async unload(name: string, options?: Options): Promise<void> {
    await this.#session.ask("unload", { name }, options);
  }

  async programs(options?: Options): Promise<ProgramSummary[]> {
    return counts(await this.#session.ask<ProgramSummary[]>("programs", {}, options));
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

  /** Runs `body` under modes, named oldest first. They may be any client's. */
  inMode<T>(modes: string | readonly string[], body: () => T): T {
    return this.with({ modes }, body);
  }

  autocast<T>(dtype: NonNullable<Options["autocast"]>, body: () => T): T {
    return this.with({ autocast: dtype }, body);
  }

  /** Makes a function of batches from one of samples. It runs once, on batched tensors. */
  vmap<A extends unknown[] = Tensor[], R = Tensor>(
    f: (...args: A) => R | Promise<R>,
    options: VmapOptions = {},
  ): (...args: A) => Promise<R> {
    checkFunction("vmap", f);
    return (...args) => vmap(this.#session, this.#host, f, args, options);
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
    return await this.#host.register({ op, key }, (frame) => kernel(...(frame.args as A)), options);
  }

  /** Serves `op` at `key` with the loaded program of that name, which takes no round trip. */
  async programKernel(
    op: string,
    key: string,
    program: string,
    { override }: Pick<RegisterOptions, "override"> = {},
  ): Promise<Registration> {
    checkName(op);
    checkName(program);
    return await this.#host.declare("register", { op, key, kind: "program", program, override });
  }

  /** Serves `op` under vmap. Each tensor, taken or given, is followed by its batch dimension or null. */
  batchRule<A extends unknown[] = [Tensor, number | null]>(
    op: string,
    rule: (...args: A) => KernelResult | Promise<KernelResult>,
    options: RegisterOptions = {},
  ): Promise<Registration> {
    return this.kernel(op, BATCH_RULE, rule, { ...options, data: options.data ?? false });
  }

  /** Serves every operator that has no kernel of its own at `key`. */
  async fallback(
    key: string,
    fallback: Handler,
    options: RegisterOptions = {},
  ): Promise<Registration> {
    checkFunction("the fallback", fallback);
    return await this.#host.register({ key }, fallback, options);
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

  /** Makes a dispatch key. When it is removed, so is every registration on it. */
  async createKey(name: string, options: KeyOptions): Promise<Registration> {
    checkOptions(options, ["above", "everyone", "override"]);
    return await this.#host.declare("create_key", { name, ...options }, { key: name });
  }

  /** Lets every client say `name` for a PrivateUse key, and for its device. */
  nameBackend(name: string, key: string): Promise<Registration> {
    return this.#host.declare("name_backend", { name, key });
  }

  /** Runs the CPU kernel for whatever the backend at `key` lacks, with no round trip. */
  cpuFallback(
    key: string,
    { override }: Pick<RegisterOptions, "override"> = {},
  ): Promise<Registration> {
    return this.#host.declare("register", { key, kind: "cpu", override });
  }

  /** Makes a mode, with a handler for every operator or a table of them by operator. */
  createMode(
    name: string,
    handlers: Handler | Handlers = {},
    options: Pick<RegisterOptions, "data"> = {},
  ): Promise<Mode> {
    return createMode(this.#host, name, handlers, options);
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

  #prepare(
    name: string,
    args?: readonly Value[],
    options?: CallOptions,
  ): [Scope, Omit<Call, "method">] {
    if (args !== undefined && !Array.isArray(args))
      throw invalid(`${name}: expected an array of arguments, got ${describe(args)}`);
    const scope = this.#session.scope(options, "kwargs");
    const op = untied(name, args, options?.kwargs);
    return [scope, { op, fields: callFields(op, scope), args, kwargs: options?.kwargs }];
  }
}
