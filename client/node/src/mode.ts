// Modes: named sets of handlers at the Python key, which any client's calls may go through.
import { Code, OpdError, describe, invalid } from "./errors";
import type { Handler } from "./frame";
import type { Host } from "./host";
import { checkFunction, checkName, checkOptions, isPlainObject } from "./options";
import { Registration } from "./registration";

/** Handlers by operator. The one at "*" serves the rest. */
export type Handlers = Readonly<Record<string, Handler>>;

export interface HandlerOptions {
  /** If true, tensors come with `data`. */
  data?: boolean;
  /** What messages call the handler. By default the function's own name. */
  name?: string;
}

/** A mode of this client's. Its handlers end with it. */
export class Mode extends Registration {
  /** For the option `modes`, in any client. */
  readonly name: string;
  readonly #host: Host;
  #removed = false;

  /** @internal */
  constructor(host: Host, name: string, made: Registration) {
    super(made.id, async () => {
      await made.remove();
      this.#removed = true;
    });
    this.name = name;
    this.#host = host;
  }

  /** Adds the handler of `op`, or with "*" that of the rest. A second for the same is refused. */
  async handle(op: string, handler: Handler, options: HandlerOptions = {}): Promise<Registration> {
    checkName(op);
    checkFunction(`the handler of ${op}`, handler);
    checkOptions(options, ["data", "name"]);
    // By now, its name may be another mode's.
    if (this.#removed) throw new OpdError(Code.NotFound, `the mode '${this.name}' has ended`);
    const { data = false, name = handler.name || undefined } = options;
    const place = { op: op === "*" ? undefined : op, key: "Python", mode: this.name, name };
    return await this.#host.register(place, handler, { data });
  }
}

/** @internal Makes the mode with all of its handlers, or not at all. */
export async function createMode(
  host: Host,
  name: string,
  handlers: Handler | Handlers,
  options: Pick<HandlerOptions, "data">,
): Promise<Mode> {
  const table = typeof handlers === "function" ? { "*": handlers } : handlers;
  if (!isPlainObject(table))
    throw invalid(`expected a handler or a table of them, got ${describe(table)}`);
  checkOptions(options, ["data"]);
  const mode = new Mode(host, name, await host.declare("create_mode", { name }, { mode: name }));
  try {
    await Promise.all(Object.entries(table).map(([op, run]) => mode.handle(op, run, options)));
    return mode;
  } catch (error) {
    mode[Symbol.dispose]();
    throw error;
  }
}
