// vmap: runs a function of samples once, at a level of its own, on tensors that stand for batches.
//
// It adds three round trips, however many tensors there are: one makes the level, one wraps the
// inputs, and one unwraps the outputs and ends the level.
import { runOperator } from "./call";
import { showShape } from "./elements";
import { describe, invalid, locate } from "./errors";
import type { Host } from "./host";
import { type Options, isPlainObject } from "./options";
import { callFields, withLender, withLevel } from "./scope";
import { type Session, discard } from "./session";
import { Tensor } from "./tensor";
import { MAX_NESTING } from "./values";

/** A dimension, null for none, or one of these for each item of an array or a plain object. */
export type Dims = number | null | readonly Dims[] | { readonly [name: string]: Dims };

export interface VmapOptions extends Options {
  /** Where the batch is in the arguments. 0 by default. With null, an argument is passed as it is. */
  inDims?: Dims;
  /** Where the batch goes in the result. 0 by default. */
  outDims?: Dims;
  /** Whether a random operator fails, as by default, or draws for each sample, or once for all. */
  randomness?: "error" | "different" | "same";
  /** If false, an operator with no batching rule fails, rather than run once for each sample. */
  fallback?: boolean;
}

const OWN_OPTIONS = ["inDims", "outDims", "randomness", "fallback"];

/** A tensor to wrap or unwrap, and where it was found. */
interface Leaf {
  tensor: Tensor;
  dim: number;
  path: string;
}

/** What `takeApart` finds. */
interface Found {
  mapped: Leaf[];
  /** The tensors whose dimension is null, by path. */
  unmapped: Map<string, Tensor>;
}

/** Builds a value again, with the next of `tensors` in the place of each leaf. */
type Rebuild = (tensors: Iterator<Tensor>) => unknown;

function checkSameItems(value: object, dims: object, path: string): void {
  const [items, given] = [Object.keys(value), Object.keys(dims)];
  const alike = Array.isArray(value) === Array.isArray(dims) && items.length === given.length;
  if (!alike || !items.every((name) => Object.hasOwn(dims, name)))
    throw invalid(
      `vmap: ${path} has the items [${items.join(", ")}], but its dimensions are for [${given.join(", ")}]`,
    );
}

function takeApart(value: unknown, dims: Dims, path: string, found: Found, depth = 0): Rebuild {
  if (dims === null && value instanceof Tensor) found.unmapped.set(path, value as Tensor);
  if (dims === null || value === null || value === undefined) return () => value;
  if (typeof dims !== "object" && !Number.isSafeInteger(dims))
    throw invalid(
      `vmap: ${path}: expected an integer or null as its dimension, got ${describe(dims)}`,
    );
  if (value instanceof Tensor) {
    if (typeof dims === "object")
      throw invalid(`vmap: ${path} is one tensor, but its dimension is ${describe(dims)}`);
    found.mapped.push({ tensor: value as Tensor, dim: dims, path });
    return (tensors) => tensors.next().value as Tensor;
  }
  if (!Array.isArray(value) && !isPlainObject(value))
    throw invalid(
      `vmap: ${path}: expected a Tensor, or null as its dimension, got ${describe(value)}`,
    );
  if (depth > MAX_NESTING) throw invalid(`vmap: ${path} nests more than ${MAX_NESTING} deep`);
  if (typeof dims === "object") checkSameItems(value, dims, path);
  const parts = Object.entries(value).map(([name, item]) => {
    const own = typeof dims === "object" ? (dims as Record<string, Dims>)[name] : dims;
    const place = Array.isArray(value) ? `${path}[${name}]` : `${path}.${name}`;
    return [name, takeApart(item, own, place, found, depth + 1)] as const;
  });
  return (tensors) => {
    const entries = parts.map(([name, rebuild]) => [name, rebuild(tensors)] as const);
    const items = Object.fromEntries(entries);
    return Array.isArray(value) ? Object.assign(Array(value.length), items) : items;
  };
}

function batchSize(inputs: readonly Leaf[]): number {
  if (!inputs.length) throw invalid("vmap: expected at least one tensor with a dimension to map");
  const sizes = inputs.map(({ tensor: { shape }, dim, path }) => {
    const size = shape.at(dim);
    if (size !== undefined) return size;
    throw invalid(`vmap: ${path}: shape ${showShape(shape)} has no dimension ${dim}`);
  });
  const odd = sizes.findIndex((size) => size !== sizes[0]);
  if (odd < 0) return sizes[0];
  const [first, other] = [0, odd].map((i) => `${sizes[i]} in ${inputs[i].path}`);
  throw invalid(`vmap: the batch sizes differ: ${first}, and ${other}`);
}

function checkNoneEscapes({ unmapped }: Found, level: number): void {
  for (const [path, { handle }] of unmapped)
    if (handle.level === level)
      throw invalid(`vmap: ${path} is batched, but its dimension is null`);
}

/** Calls `op` on each leaf, all sent before this returns. A failure leaves no result behind. */
async function cross(session: Session, op: string, leaves: readonly Leaf[]): Promise<Tensor[]> {
  const scope = session.scope();
  const calls = leaves.map(async ({ tensor, dim, path }) => {
    const call = {
      method: "call",
      op,
      fields: callFields(op, scope),
      args: [tensor, dim],
    } as const;
    try {
      return (await runOperator(session, scope, call)) as Tensor;
    } catch (error) {
      throw locate(error, `vmap: ${path}`);
    }
  });
  try {
    return await Promise.all(calls);
  } catch (error) {
    for (const call of calls) call.then(discard, () => {});
    throw error;
  }
}

/** @internal */
export async function vmap<A extends unknown[], R>(
  session: Session,
  host: Host,
  f: (...args: A) => R | Promise<R>,
  args: A,
  options: VmapOptions,
): Promise<R> {
  const { inDims = 0, outDims = 0, randomness, fallback } = options;
  const inputs: Found = { mapped: [], unmapped: new Map() };
  const rebuildArguments = takeApart(args, inDims, "arguments", inputs);
  const size = batchSize(inputs.mapped);
  const uses = inputs.mapped.map(({ tensor }) => tensor.handleFor(session));
  const outer = withLender(session.scope(options, ...OWN_OPTIONS), uses);
  const begin = () => host.declare("create_level", { size, randomness, fallback });
  const level = await session.scopes.run(outer, begin);
  const run = async (): Promise<R> => {
    const outputs: Found = { mapped: [], unmapped: new Map() };
    let rebuildResult: Rebuild;
    let unwrapping: Promise<Tensor[]>;
    try {
      const wrapped = await cross(session, "opd::batch", inputs.mapped);
      const result = await f(...(rebuildArguments(wrapped.values()) as A));
      rebuildResult = takeApart(result, outDims, "result", outputs);
      checkNoneEscapes(outputs, level.id);
      unwrapping = cross(session, "opd::unbatch", outputs.mapped);
    } finally {
      level[Symbol.dispose]();
    }
    return rebuildResult((await unwrapping).values()) as R;
  };
  const freeBatched = session.handles.enterLevel(level.id, size, outer.levels?.at(-1));
  return await session.scopes.run(withLevel(outer, level.id), run).finally(freeBatched);
}
