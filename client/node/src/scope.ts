// What a request takes from the code around it: options, layers and the frame that it is made from.
//
// Note [Scopes start afresh in a kernel]: the daemon puts a call's modes and levels on top of those
// of its parent. So a kernel's scope starts with none, and holds only what the kernel itself adds.
import type { Fields } from "./connection";
import { describe, invalid } from "./errors";
import type { Handle } from "./handles";
import type { Options } from "./options";
import type { Parent } from "./session";

export const OPTION_NAMES = [
  "signal",
  "timeout",
  "stream",
  "include",
  "exclude",
  "modes",
  "autocast",
];
const MAX_TIMER_MS = 2 ** 31 - 1;

export interface Scope extends Pick<Options, "signal" | "timeout" | "stream"> {
  parent?: Parent;
  include?: readonly string[];
  exclude?: readonly string[];
  modes?: readonly string[];
  /** The ids of vmap's levels, outermost first. */
  levels?: readonly number[];
  autocast?: string;
}

function names(options: Options, option: "include" | "exclude" | "modes"): readonly string[] {
  const given: unknown = options[option] ?? [];
  if (typeof given === "string") return [given];
  if (Array.isArray(given)) return given as string[];
  throw invalid(`option '${option}': expected a name or an array of them, got ${describe(given)}`);
}

function join<T>(outer: readonly T[] | undefined, inner: readonly T[]): readonly T[] | undefined {
  return inner.length ? [...(outer ?? []), ...inner] : outer;
}

/** As in the daemon, asking for a key or its layer lifts an exclusion from further out. */
function lift(scope: Scope, ...keys: readonly string[]): void {
  scope.exclude &&= scope.exclude.filter((key) => !keys.includes(key));
}

function addLayers(scope: Scope, inner: Options): void {
  const [include, modes] = [names(inner, "include"), names(inner, "modes")];
  lift(scope, ...include);
  if (modes.length) lift(scope, "Python");
  if (inner.autocast) lift(scope, "AutocastCPU");
  if (inner.autocast === false) scope.exclude = join(scope.exclude, ["AutocastCPU"]);
  else scope.autocast = inner.autocast ?? scope.autocast;
  scope.include = join(scope.include, include);
  scope.exclude = join(scope.exclude, names(inner, "exclude"));
  scope.modes = join(scope.modes, modes);
}

/** The inner options win, and their keys and modes are added to the outer ones. */
export function narrow(outer: Scope, inner: Options): Scope {
  const { signal = outer.signal, stream = outer.stream, timeout = outer.timeout } = inner;
  if (signal !== undefined && typeof signal?.throwIfAborted !== "function")
    throw invalid(`option 'signal': expected an AbortSignal, got ${describe(signal)}`);
  if (stream !== undefined && !Number.isSafeInteger(stream))
    throw invalid(`option 'stream': expected an integer, got ${describe(stream)}`);
  if (timeout !== undefined && !(typeof timeout === "number" && timeout >= 0))
    throw invalid(`option 'timeout': expected milliseconds, got ${describe(timeout)}`);
  const scope = { ...outer, signal, stream, timeout };
  if (timeout !== undefined && timeout > MAX_TIMER_MS) scope.timeout = undefined;
  addLayers(scope, inner);
  return scope;
}

export function withLevel(outer: Scope, level: number): Scope {
  const scope = { ...outer, levels: join(outer.levels, [level]) };
  lift(scope, "FuncTorchBatched");
  return scope;
}

/** A queue or a pool may lose the kernel's context, but a borrowed tensor still shows the frame. */
export function withLender(scope: Scope, uses: readonly Handle[]): Scope {
  const lender = scope.parent ? undefined : uses.find((handle) => handle.lender)?.lender;
  return lender ? { ...scope, parent: lender } : scope;
}

export function callFields(
  op: string,
  { include, exclude, modes, levels, autocast }: Scope,
): Fields {
  return { op, include, exclude, modes, levels, autocast };
}
