// A live feed of the calls of all clients.
import type { DType, Device } from "./elements";
import { Code, OpdError } from "./errors";
import type { Host } from "./host";
import { type Options, checkOptions } from "./options";
import { Registration } from "./registration";
import { type Owner, counts } from "./reports";
import { type Job, type Session, unusedStream } from "./session";

const FULL_BATCH = 512;
const WAIT_MS = 1000;

/** A call must pass every filter that is given. */
export interface WatchOptions extends Pick<Options, "signal"> {
  /** Text in the operator's name, in either case. */
  op?: string;
  /** A key at which one of its kernels ran. */
  key?: string;
  /** The caller's process. */
  pid?: number;
  /** The most kernels around it. */
  depth?: number;
  /** The least that it took, in nanoseconds. */
  minNs?: number;
  /** Only calls that failed. */
  errors?: boolean;
}

export interface WatchedCall {
  call: number;
  /** The number of the call that it is nested in, or 0. */
  parent: number;
  op: string;
  tensors: { dtype: DType; shape: number[]; device: Device }[];
  /** Where its kernels ran, in order. */
  keys: string[];
  /** Whether some tensors or keys were left out. */
  cut: boolean;
  depth: number;
  caller: Owner;
  /** "OK", or the protocol's name of an error. */
  status: string;
  start_ns: number;
  duration_ns: number;
}

interface Batch {
  calls: WatchedCall[];
  lost: number;
}

/** Gives calls in the order in which they end. It is removed when a loop over it is left. */
export class Watch extends Registration implements AsyncIterable<WatchedCall> {
  /** How many calls were overwritten before they were read, whatever the filters. */
  lost = 0;
  readonly #session: Session;
  readonly #signal: AbortSignal | undefined;
  /** A read that waits holds up its stream or frame, so it shares neither. */
  readonly #stream = unusedStream();

  /** @internal */
  constructor(session: Session, made: Registration, signal: AbortSignal | undefined) {
    super(made.id, () => made.remove());
    this.#session = session;
    this.#signal = signal;
  }

  async *[Symbol.asyncIterator](): AsyncIterator<WatchedCall> {
    try {
      // Waiting gathers calls into batches, which spares the daemon. A full one means a backlog.
      for (let batch, wait = WAIT_MS; (batch = await this.#read(wait));) {
        this.lost += batch.lost;
        wait = batch.calls.length < FULL_BATCH ? WAIT_MS : 0;
        yield* batch.calls;
      }
    } finally {
      this[Symbol.dispose]();
    }
  }

  /** Gives undefined once the watch is removed. */
  async #read(wait: number): Promise<Batch | undefined> {
    const job: Job<Batch> = (operation) =>
      operation.request("read_watch", { watch: this.id, wait_ms: wait }, counts<Batch>);
    try {
      return await this.#session.perform(
        "watch",
        { stream: this.#stream, signal: this.#signal },
        job,
      );
    } catch (error) {
      if (error instanceof OpdError && error.code === Code.NotFound) return undefined;
      throw error;
    }
  }
}

/** @internal */
export async function beginWatch(
  session: Session,
  host: Host,
  options: WatchOptions,
): Promise<Watch> {
  checkOptions(options, ["op", "key", "pid", "depth", "minNs", "errors", "signal"]);
  const { signal, minNs, ...filters } = options;
  const scope = session.scope({ signal });
  const begin = () => host.declare("watch", { ...filters, min_ns: minNs });
  return new Watch(session, await session.scopes.run(scope, begin), scope.signal);
}
