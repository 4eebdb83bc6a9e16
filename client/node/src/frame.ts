// One invocation of a kernel, as the kernel sees it.
import { runOperator } from "./call";
import { invalid } from "./errors";
import type { Invocation } from "./invocation";
import type { Options } from "./options";
import type { Tensor } from "./tensor";
import type { Value } from "./values";

/** A kernel returns this to let the call go on below it, when it has no need of the results. */
export const REDISPATCH: unique symbol = Symbol("opd.REDISPATCH");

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
        : {
            op: op.includes(".") ? op : `${op}.default`,
            include: scope.include,
            exclude: scope.exclude,
          };
    const given = args && invocation.arrange(args);
    return runOperator(invocation.session, scope, { method, op, fields, ...given });
  }
}
