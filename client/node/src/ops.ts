// `client.ops`: every operator as a function, made when it is first named.
import type { Options } from "./options";
import type { Tensor } from "./tensor";
import { type Kwargs, type Value, isKwargs } from "./values";

export interface CallOptions extends Options {
  kwargs?: Kwargs;
}

/** A last argument that is a plain object has the keyword arguments, and may have a `signal`. */
export type Argument = Value | Readonly<Record<string, Value | AbortSignal>>;

export interface Operator {
  <R = Tensor>(...args: Argument[]): Promise<R>;
  readonly [overload: string]: Operator;
}

/** `ops.aten.add` is an operator, and `ops()` lists them all. */
export interface Ops {
  (options?: Options): Promise<string[]>;
  readonly [namespace: string]: { readonly [name: string]: Operator };
}

/** @internal */
export type Caller = (op: string, args: Value[], options?: CallOptions) => Promise<unknown>;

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

/** @internal */
export function operator(call: Caller, op: string): (...args: Value[]) => Promise<unknown> {
  return (...args) => {
    const last: unknown = args.at(-1);
    if (!isKwargs(last)) return call(op, args);
    const { signal, ...rest } = last as Record<string, unknown>;
    const options =
      signal instanceof AbortSignal ? { signal, kwargs: rest as Kwargs } : { kwargs: last };
    return call(op, args.slice(0, -1), options);
  };
}

/** @internal */
export function makeOps(list: (options?: Options) => Promise<string[]>, call: Caller): Ops {
  return lazily(list, (namespace) =>
    lazily({}, (name) => {
      const op = `${namespace}::${name}`;
      return lazily(operator(call, op), (overload) => operator(call, `${op}.${overload}`));
    }),
  ) as Ops;
}
