// A client's definitions and registrations, and the kernels behind them.
import type { Fields } from "./connection";
import { Code, OpdError } from "./errors";
import type { Frame } from "./frame";
import { type Hosted, Invocation, type Invoke } from "./invocation";
import { type RegisterOptions, checkOptions } from "./options";
import { Registration } from "./registration";
import { type Schema, parseSchema } from "./schema";
import type { Job, Operation, Session } from "./session";

function fetchSchema(operation: Operation, op: string): Promise<Schema> {
  return operation.request("schema", { op }, parseSchema);
}

export class Host {
  readonly #session: Session;
  readonly #kernels = new Map<number, Hosted>();
  /** Only those of `aten`, since any other operator may go and come back with another schema. */
  readonly #schemas = new Map<string, Schema>();

  constructor(session: Session) {
    this.#session = session;
    session.connection.serve = (id, fields, floats) => {
      const invoke = fields as Invoke;
      const hosted = this.#kernels.get(Number(invoke.registration));
      if (hosted) void new Invocation(session, invoke, floats as Invoke).serve(id, hosted);
      else session.connection.respond(id, null, { redispatch: true });
    };
  }

  /** Makes a definition or a fallthrough, neither of which has anything to serve. */
  declare(method: "define" | "register", fields: Fields): Promise<Registration> {
    const job: Job<Registration> = (operation) =>
      operation.request(method, fields, (id: number | bigint) => this.#registration(Number(id)));
    return this.#session.perform(method, this.#session.scope(), job);
  }

  /** With no `op` it is the key's fallback. */
  register(
    op: string | undefined,
    key: string,
    run: (frame: Frame) => unknown,
    options: RegisterOptions,
  ): Promise<Registration> {
    checkOptions(options, ["override", "data"]);
    const { override, data = true } = options;
    const session = this.#session;
    const fields = { op, key, override, data, inline_limit: data ? session.pieceBytes : undefined };
    const job: Job<Registration> = async (operation) => {
      const own = op === undefined ? undefined : await fetchSchema(operation, op);
      const schema: Hosted["schema"] = (invocation) => own ?? this.#schemaFor(invocation);
      // An invoke may be right behind the reply, so the kernel is installed as that is read.
      return operation.request("register", fields, (id: number | bigint) => {
        this.#kernels.set(Number(id), { run, data, schema });
        session.connection.hold();
        return this.#registration(Number(id));
      });
    };
    return session.perform("register", session.scope(), job, { exclusive: true });
  }

  async #schemaFor(invocation: Invocation): Promise<Schema> {
    const { op } = invocation;
    const schema = this.#schemas.get(op) ?? (await fetchSchema(invocation.operation(), op));
    if (op.startsWith("aten::")) this.#schemas.set(op, schema);
    return schema;
  }

  #registration(id: number): Registration {
    return new Registration(id, async () => {
      const { parent, stream } = this.#session.scope();
      const job: Job<void> = (operation) => operation.request("unregister", { registration: id });
      try {
        await this.#session.perform("unregister", { parent, stream }, job);
      } catch (error) {
        // It has gone with the connection.
        if (!(error instanceof OpdError && error.code === Code.Unavailable)) throw error;
      }
      if (this.#kernels.delete(id)) this.#session.connection.release();
    });
  }
}
