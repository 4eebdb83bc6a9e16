// The options of the public methods.
import { describe, invalid } from "./errors";

export interface Options {
  /** Rejects with the signal's reason at once. The call stops, unless it has begun to write. */
  signal?: AbortSignal;
  /** Milliseconds, after which it fails with DeadlineExceeded and the daemon stops the work. */
  timeout?: number;
  /** Requests in one stream run in order, and streams don't wait for each other. 0 by default. */
  stream?: number;
  /** Dispatch keys to add to the local sets of a call and of all that is nested in it. */
  include?: string | readonly string[];
  exclude?: string | readonly string[];
}

export interface ConnectOptions extends Pick<Options, "signal" | "timeout"> {
  /** By default `$OPD_SOCKET`, or else where the daemon listens by default. */
  socket?: string;
}

export interface RegisterOptions {
  /** Needed to cover another registration, for a fallback, and for another client's operator. */
  override?: boolean;
  /** If false, tensors come without `data`, which suits a kernel that only passes them on. */
  data?: boolean;
}

/** @internal A misplaced keyword argument or a misspelt option must not pass unnoticed. */
export function checkOptions(options: object, names: readonly string[]): void {
  if (!isPlainObject(options)) throw invalid(`expected options, got ${describe(options)}`);
  const stranger = Object.keys(options).find((name) => !names.includes(name));
  if (stranger) throw invalid(`unknown option '${stranger}'; there are: ${names.join(", ")}`);
}

/** @internal */
export function isPlainObject(value: unknown): value is object {
  if (typeof value !== "object" || value === null) return false;
  const prototype: unknown = Object.getPrototypeOf(value);
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}
