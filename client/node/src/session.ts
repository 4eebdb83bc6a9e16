// Runs a client's operations: each in its scope, on its lane, until it ends or is abandoned.
import { AsyncLocalStorage } from "node:async_hooks";
import type { Address } from "./address";
import { Connection, type Fields } from "./connection";
import { Code, OpdError } from "./errors";
import { type Handle, Handles } from "./handles";
import { type Lane, Lanes, type Submit } from "./lanes";
import { type Options, checkOptions } from "./options";
import type { Written } from "./schema";
import { OPTION_NAMES, type Scope, narrow, withLender } from "./scope";

export type Job<T> = (operation: Operation) => Promise<T>;

/** The frame that requests are made from. */
export interface Parent {
  readonly id: number;
  readonly lane: Lane;
  ended: boolean;
  /** Wraps each operation, if the frame has work to do before and after it. */
  around?: <T>(operation: Operation, job: Job<T>) => Promise<T>;
}

export interface Needs {
  /** The handles that must outlast the job. */
  uses?: readonly Handle[];
  /** Whether the job makes several requests, between which no other may come. */
  exclusive?: boolean;
}

/** One step of a program, such as a call or an upload, made of one request or more. */
export class Operation {
  abandoned = false;
  /** The id of its latest request that runs an operator. */
  #call = 0;

  constructor(
    readonly session: Session,
    readonly scope: Scope,
    public submit: Submit,
  ) {}

  abandon(): void {
    this.abandoned = true;
    this.session.connection.cancel(this.#call);
  }

  /** For the requests that must follow even if this operation is abandoned. */
  regardless(): Operation {
    return new Operation(this.session, { ...this.scope, timeout: undefined }, this.submit);
  }

  /** `accept` runs as soon as the reply is read, and borrows its binary data. */
  request<T, R = T>(
    method: string,
    fields: Fields,
    accept?: (result: T) => R,
    data?: Uint8Array,
  ): Promise<R> {
    return new Promise((resolve, reject) => {
      const { parent, stream, timeout } = this.scope;
      if (parent) fields.parent = parent.id;
      else if (stream) fields.stream = stream;
      if (timeout !== undefined) fields.timeout_ms = Math.ceil(timeout);
      const request = this.session.connection.prepare(method, fields, data);
      if (method === "call" || method === "redispatch") this.#call = request.id;
      this.submit({
        operation: this,
        request,
        settle(error, result) {
          if (error) return reject(error);
          try {
            resolve(accept ? accept(result as T) : (result as R));
          } catch (failure) {
            reject(failure);
          }
        },
      });
    });
  }
}

// A signal gets one listener, since Node.js warns of more than ten and adds them in linear time.
const watchers = new WeakMap<AbortSignal, Set<(reason: unknown) => void>>();

function watchersOf(signal: AbortSignal): Set<(reason: unknown) => void> {
  const known = watchers.get(signal);
  if (known) return known;
  const all = new Set<(reason: unknown) => void>();
  signal.addEventListener("abort", () => all.forEach((tell) => tell(signal.reason)), {
    once: true,
  });
  watchers.set(signal, all);
  return all;
}

/** Lets go of the tensors and registrations in a result that nobody is waiting for. */
export function discard(result: unknown): void {
  if (Array.isArray(result)) result.forEach(discard);
  else (result as Partial<Disposable> | undefined)?.[Symbol.dispose]?.();
}

/** Settles as `work` does, unless the signal or the timeout comes first. */
function interruptible<T>(work: Promise<T>, operation: Operation, what: string): Promise<T> {
  const { signal, timeout } = operation.scope;
  return new Promise((resolve, reject) => {
    const stopWatching = (): void => {
      clearTimeout(timer);
      if (signal) watchersOf(signal).delete(abandon);
    };
    const abandon = (reason: unknown): void => {
      operation.abandon();
      stopWatching();
      reject(reason);
    };
    const expire = (): void =>
      abandon(new OpdError(Code.DeadlineExceeded, `${what}: no answer within ${timeout} ms`));
    const timer = timeout === undefined ? undefined : setTimeout(expire, timeout);
    if (signal) watchersOf(signal).add(abandon);
    work.then((result) => {
      stopWatching();
      if (operation.abandoned) discard(result);
      resolve(result);
    }, abandon);
  });
}

function runAlone<T>(lane: Lane, operation: Operation, job: Job<T>): Promise<T> {
  const around = operation.scope.parent?.around;
  return lane.exclusively((submit) => {
    operation.submit = submit;
    return around ? around(operation, job) : job(operation);
  });
}

/** Keeps `handles` until `work` settles. */
export function keeping<T>(handles: readonly Handle[], work: Promise<T>): Promise<T> {
  for (const handle of handles) handle.retain();
  return work.finally(() => handles.forEach((handle) => handle.release()));
}

// A kernel's caller may be another client in this process, whose stream is then held up until the
// kernel returns. So in a kernel, each client's default is a stream that only this frame uses.
const running = new AsyncLocalStorage<{ frame: Parent; stream: number }>();
let lastOwnStream = 2 ** 32;

export function unusedStream(): number {
  return ++lastOwnStream;
}

export class Session {
  readonly connection: Connection;
  readonly lanes: Lanes;
  readonly handles: Handles;
  readonly scopes = new AsyncLocalStorage<Scope>();
  /** The arguments that operators in `aten` write, by the name that they were called by. */
  readonly written = new Map<string, readonly Written[]>();
  /** The most tensor data in one message. A multiple of every element size. */
  pieceBytes = 1 << 20;

  constructor(address: Address) {
    this.connection = new Connection(address);
    this.lanes = new Lanes(this.connection);
    this.handles = new Handles(this.connection);
    void this.connection.closed.then(() => this.scopes.disable());
  }

  setLimits(limits: Record<string, number>): void {
    this.lanes.setLimits(limits);
    const room = Math.min(limits.max_message, limits.max_pending_memory / 2) / 2;
    this.pieceBytes = Math.min(this.pieceBytes, 8 * Math.ceil(room / 8));
  }

  /** The caller's scope, narrowed by `options`. Work that outlives its frame is not tied to it. */
  scope(options?: Options, ...otherNames: string[]): Scope {
    if (options !== undefined) checkOptions(options, [...otherNames, ...OPTION_NAMES]);
    let scope = this.scopes.getStore() ?? {};
    if (scope.parent?.ended) scope = { ...scope, parent: undefined };
    const kernel = running.getStore();
    if (kernel && !kernel.frame.ended) scope = { ...scope, stream: scope.stream ?? kernel.stream };
    return options ? narrow(scope, options) : scope;
  }

  /** Runs a kernel in `frame`. See Note [Scopes start afresh in a kernel]. */
  inFrame<T>(frame: Parent, kernel: () => T): T {
    const stream = unusedStream();
    return running.run({ frame, stream }, () => this.scopes.run({ parent: frame }, kernel));
  }

  /** Makes one request whose reply has no binary data. */
  async ask<T>(method: string, fields: Fields, options?: Options): Promise<T> {
    const job: Job<T> = (operation) => operation.request<T>(method, fields);
    return await this.perform(method, this.scope(options), job);
  }

  async perform<T>(what: string, scope: Scope, job: Job<T>, needs: Needs = {}): Promise<T> {
    const { uses = [], exclusive } = needs;
    scope = withLender(scope, uses);
    const { signal, timeout, parent } = scope;
    signal?.throwIfAborted();
    const lane = parent?.lane ?? this.lanes.stream(scope.stream ?? 0);
    const operation = new Operation(this, scope, lane.submit);
    this.connection.hold();
    for (const handle of uses) handle.retain();
    try {
      const work = exclusive || parent?.around ? runAlone(lane, operation, job) : job(operation);
      if (!signal && timeout === undefined) return await work;
      return await interruptible(keeping(uses, work), operation, what);
    } catch (error) {
      // It was made where the socket is read, but here the stack leads to the caller.
      if (error instanceof OpdError) Error.captureStackTrace(error);
      throw error;
    } finally {
      for (const handle of uses) handle.release();
      this.connection.release();
    }
  }
}
