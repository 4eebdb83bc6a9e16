// Programs: what the daemon runs in one round trip, from a few calls to a whole model.
import type { Fields } from "./connection";
import { Code, OpdError, describe, invalid, locate } from "./errors";
import { type Argument, type Caller, operator } from "./ops";
import { checkOptions, isPlainObject } from "./options";
import { Registration } from "./registration";
import type { Scope } from "./scope";
import type { Job, Session } from "./session";
import type { Tensor } from "./tensor";
import { putFile } from "./transfer";
import { type Kwargs, Parcel, type Value } from "./values";

/** Give `text` or `bytes`, unless `file` is a model file. */
export interface ProgramSource {
  text?: string;
  /** What `opctl asm` makes of a text. */
  bytes?: Uint8Array;
  /** The path of a model file, or of a safetensors file of weights. The daemon gets its bytes. */
  file?: string;
  /** More weights, by name. Unless the program is published, it shares a `Tensor`. */
  tensors?: Kwargs;
}

export interface Loaded {
  /** What to call, as in "program::minilm". */
  op: string;
  schema: string;
}

export interface ProgramSummary extends Loaded {
  name: string;
  instructions: number;
  weight_bytes: number;
  published: boolean;
}

/** A program that lasts until it is removed or its client closes. */
export class Program extends Registration implements Loaded {
  readonly name: string;
  readonly op: string;
  readonly schema: string;
  readonly #call: (...args: Value[]) => Promise<unknown>;

  /** @internal */
  constructor({ op, schema }: Loaded, made: Registration, call: Caller) {
    super(made.id, () => made.remove());
    this.name = op.slice("program::".length);
    this.op = op;
    this.schema = schema;
    this.#call = operator(call, op);
  }

  /** Takes its arguments as the operators of `ops` do. */
  call<R = Tensor>(...args: Argument[]): Promise<R> {
    return this.#call(...(args as Value[])) as Promise<R>;
  }
}

function fileError(error: unknown, path: string): unknown {
  if (error instanceof OpdError || !(error instanceof Error && "syscall" in error))
    return locate(error, path);
  const missing = "code" in error && error.code === "ENOENT";
  return new OpdError(missing ? Code.NotFound : Code.FailedPrecondition, error.message);
}

/** @internal `accept` runs as soon as the reply is read. */
export function loadProgram<T>(
  session: Session,
  scope: Scope,
  source: ProgramSource,
  fields: Fields,
  accept: (loaded: Loaded & { registration?: number | bigint }) => T,
): Promise<T> {
  if (!isPlainObject(source))
    throw invalid(`expected { text }, { bytes } or { file }, got ${describe(source)}`);
  checkOptions(source, ["text", "bytes", "file", "tensors"]);
  const { text, bytes, file, tensors = {} } = source;
  if (file !== undefined && typeof file !== "string")
    throw invalid(`'file': expected a path, got ${describe(file)}`);
  if (!isPlainObject(tensors))
    throw invalid(`'tensors': expected an object of them, got ${describe(tensors)}`);
  const parcel = new Parcel(session);
  const named = Object.entries(tensors).map(([name, t]) => [name, parcel.add(t, "weight", name)]);
  fields = { ...fields, text, program: bytes, tensors: Object.fromEntries(named) };

  const job: Job<T> = async (operation) => {
    const send = (): Promise<T> =>
      parcel.deliver(operation, () => operation.request("load", fields, accept));
    if (file === undefined) return await send();
    const handle = session.handles.reserve();
    try {
      await putFile(operation, handle, file);
      fields.weights = { id: handle.id };
      return await send();
    } catch (error) {
      throw fileError(error, file);
    } finally {
      handle.disown();
    }
  };
  return session.perform("load", scope, job, { uses: parcel.uses, exclusive: true });
}
