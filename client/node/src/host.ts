// A client's definitions and registrations, and the kernels behind them.
import type { Fields } from "./connection";
import { Code, OpdError } from "./errors";
import type { Frame } from "./frame";
import { type Hosted, Invocation, type Invoke } from "./invocation";
import { type RegisterOptions, checkOptions } from "./options";
import { Registration } from "./registration";
import { BATCH_RULE, type Schema, parseSchema } from "./schema";
import type { Scope } from "./scope";
import type { Job, Operation, Session } from "./session";

/** Where a kernel goes. With no `op` it is the fallback of its key or mode. */
interface Place {
  op?: string;
  key: string;
  mode?: string;
  /** What messages call a mode's handler. */
  name?: string;
}

/** What takes the kernels on it along when it ends. */
type Holder = { key: string } | { mode: string };

function fetchSchema(operation: Operation, op: string, key: string): Promise<Schema> {
  return operation.request(
    "schema",
    { op, key: key === BATCH_RULE ? key : undefined },
    parseSchema,
  );
}

export class Host {
  readonly #session: Session;
  readonly #kernels = new Map<number, Hosted & { place: Place }>();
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

  /** Makes a registration that has nothing to serve. */
  declare(method: string, fields: Fields, holder?: Holder): Promise<Registration> {
    const job: Job<Registration> = (operation) =>
      operation.request(method, fields, (id: number | bigint) => this.adopt(Number(id), holder));
    return this.#session.perform(method, this.#session.scope(), job);
  }

  register(
    place: Place,
    run: (frame: Frame) => unknown,
    options: RegisterOptions,
  ): Promise<Registration> {
    checkOptions(options, ["override", "data"]);
    const { op, key } = place;
    const { override, data = true } = options;
    const session = this.#session;
    const fields = {
      ...place,
      override,
      data,
      inline_limit: data ? session.pieceBytes : undefined,
    };
    const job: Job<Registration> = async (operation) => {
      const own = op === undefined ? undefined : await fetchSchema(operation, op, key);
      const schema: Hosted["schema"] = (invocation) => own ?? this.#schemaFor(invocation);
      // An invoke may be right behind the reply, so the kernel is installed as that is read.
      return operation.request("register", fields, (id: number | bigint) => {
        this.#kernels.set(Number(id), { run, data, schema, place });
        session.connection.hold();
        return this.adopt(Number(id));
      });
    };
    return session.perform("register", session.scope(), job, { exclusive: true });
  }

  async #schemaFor(invocation: Invocation): Promise<Schema> {
    const { op, key } = invocation;
    if (key === BATCH_RULE) return await fetchSchema(invocation.operation(), op, key);
    const schema = this.#schemas.get(op) ?? (await fetchSchema(invocation.operation(), op, key));
    if (op.startsWith("aten::")) this.#schemas.set(op, schema);
    return schema;
  }

  /** Takes charge of a registration that a request has made. */
  adopt(id: number, holder?: Holder): Registration {
    return new Registration(id, async () => {
      const { parent, stream } = this.#session.scope();
      await this.#unregister(id, { parent, stream });
      this.#forget(id);
      if (!holder) return;
      for (const [other, { place }] of this.#kernels)
        if ("mode" in holder ? place.mode === holder.mode : place.key === holder.key)
          this.#forget(other);
    });
  }

  async #unregister(id: number, scope: Scope): Promise<void> {
    const job: Job<void> = (operation) => operation.request("unregister", { registration: id });
    try {
      await this.#session.perform("unregister", scope, job);
    } catch (error) {
      const code = error instanceof OpdError && error.code;
      // It may have gone with the connection, its key or its mode. Or only the frame has gone.
      if (code !== Code.Unavailable && code !== Code.NotFound) throw error;
      if (scope.parent) await this.#unregister(id, { stream: scope.stream });
    }
  }

  #forget(id: number): void {
    if (this.#kernels.delete(id)) this.#session.connection.release();
  }
}
