// One invocation of a kernel, as the kernel sees it.
import { runOperator } from "./call";
import { invalid } from "./errors";
import type { Invocation } from "./invocation";
import type { Options } from "./options";
import { BATCH_RULE } from "./schema";
import { callFields } from "./scope";
import type { Tensor } from "./tensor";
import type { Value } from "./values";

/** A kernel returns this to let the call go on below it, when it has no need of the results. */
export const REDISPATCH: unique symbol = Symbol("opd.REDISPATCH");

export type KernelResult = Value | typeof REDISPATCH | void;

/** Serves a call of any operator, as a fallback or for a mode. */
export type Handler = (frame: Frame) => KernelResult | Promise<KernelResult>;

export interface RedispatchOptions extends Pick<Options, "signal" | "timeout"> {
  /** Looks up exactly this key set, rather than the keys below the frame's. */
  keys?: readonly string[];
}

export class Frame {
  /** The operator's full name. */
  readonly op: string;
  /** The key that selected the kernel. */
  readonly key: string;
  /** The call's key set, lowest first. */
  readonly keys: readonly string[];
  /** Every argument in schema order, with defaults filled in. */
  readonly args: readonly Value[];
  readonly #invocation: Invocation;

  /** @internal */
  constructor(invocation: Invocation) {
    ({ op: this.op, key: this.key, keys: this.keys } = invocation);
    this.args = Object.freeze([...invocation.args]);
    this.#invocation = invocation;
  }

  /** Runs the operator below this key, on the frame's arguments or on others in schema order. */
  async redispatch<R = Tensor>(args?: readonly Value[], options?: RedispatchOptions): Promise<R> {
    return (await this.#run("redispatch", args, options)) as R;
  }

  /** Calls the operator anew, from the top. Exclude this key, or the kernel runs again. */
  async call<R = Tensor>(args: readonly Value[] = this.args, options?: Options): Promise<R> {
    if (this.key === BATCH_RULE)
      throw invalid(`${this.op}: a rule's arguments are not the operator's, so use client.call`);
    return (await this.#run("call", args, options)) as R;
  }

  #run(
    method: "call" | "redispatch",
    args: readonly Value[] | undefined,
    options: (Options & RedispatchOptions) | undefined,
  ): Promise<unknown> {
    const { op } = this;
    const invocation = this.#invocation;
    if (invocation.ended) throw invalid(`${op}: the kernel has returned, so its frame has ended`);
    const scope = {
      ...invocation.session.scope(options, ...(method === "call" ? [] : ["keys"])),
      parent: invocation,
    };
    const fields =
      method === "redispatch"
        ? { keys: options?.keys }
        : callFields(op.includes(".") ? op : `${op}.default`, scope);
    const given = args && invocation.arrange(args);
    return runOperator(invocation.session, scope, { method, op, fields, ...given });
  }
}
