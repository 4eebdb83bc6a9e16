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
  /** The names of modes, oldest first, to put on top of those that the call already has. */
  modes?: string | readonly string[];
  /** The dtype to autocast to. With false, autocast is off. */
  autocast?: "bfloat16" | "float16" | false;
}

export interface ConnectOptions extends Pick<Options, "signal" | "timeout"> {
  /** A path, or `tcp://HOST:PORT`. By default `$OPD_SOCKET`, or else the daemon's default path. */
  socket?: string;
  /** The file with the token, which TCP needs. By default `$OPD_TOKEN_FILE`. */
  tokenFile?: string;
}

export interface RegisterOptions {
  /** Needed to cover another registration, for a fallback, and for another client's operator. */
  override?: boolean;
  /** If false, tensors come without `data`, which suits a kernel that only passes them on. */
  data?: boolean;
}

export interface KeyOptions extends Pick<RegisterOptions, "override"> {
  /** The new key's priority is just above this one's. Most tools want "Python". */
  above: string;
  /** Includes the key in the calls of all clients, this one too. It needs `override`. */
  everyone?: boolean;
}

/** @internal */
export function checkFunction(what: string, value: unknown): void {
  if (typeof value !== "function")
    throw invalid(`${what}: expected a function, got ${describe(value)}`);
}

/** @internal With no name, the daemon would take a registration for that of a fallback. */
export function checkName(op: unknown): void {
  if (typeof op !== "string") throw invalid(`expected an operator's name, got ${describe(op)}`);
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
