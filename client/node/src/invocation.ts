// Serves one `invoke`: lends the kernel its arguments, runs it, and replies as the schema says.
//
// Note [Mirrors]: a kernel changes a written argument through `data`, which is a copy, or through
// nested calls, which work on the original. The two are kept alike: a changed copy is written
// before each nested operation and before the reply, and read again after each nested operation.
import { inspect } from "node:util";
import { bytesOf, copyArray, isTypedArray } from "./elements";
import { Code, OpdError, describe, invalid, locate } from "./errors";
import { Frame, REDISPATCH } from "./frame";
import type { Description } from "./handles";
import { Lane } from "./lanes";
import { type Schema, type Slot, type Written, writtenArguments } from "./schema";
import { type Job, Operation, type Parent, type Session, discard, keeping } from "./session";
import { Tensor } from "./tensor";
import { read, write } from "./transfer";
import { Float, type Kwargs, Parcel, type Value, receive } from "./values";

export interface Invoke {
  frame: number | bigint;
  registration: number | bigint;
  op: string;
  key: string;
  keys: string[];
  args: unknown[];
  also_written?: (number | bigint)[];
}

export interface Hosted {
  run: (frame: Frame) => unknown;
  data: boolean;
  schema: (invocation: Invocation) => Schema | Promise<Schema>;
}

interface Mirror {
  tensor: Tensor;
  /** The elements as the daemon last had them. */
  clean: Uint8Array;
}

function tensorsIn(value: unknown): Tensor[] {
  if (Array.isArray(value)) return value.flatMap(tensorsIn);
  return value instanceof Tensor ? [value as Tensor] : [];
}

/** Marks each number as what it was on the wire, where `floats` has a bigint for a float. */
function exact(value: Value, wire: unknown, floats: unknown): Value {
  if (Array.isArray(value))
    return value.map((item: Value, i) =>
      exact(item, (wire as unknown[])[i], (floats as unknown[])[i]),
    );
  if (typeof value !== "number") return value;
  return typeof wire === typeof floats ? BigInt(value) : new Float(value);
}

function same(a: unknown, b: unknown): boolean {
  if (!Array.isArray(a) || !Array.isArray(b)) return Object.is(a, b);
  return a.length === b.length && a.every((item, i) => same(item, b[i]));
}

function unmarked(value: Value): Value {
  if (Array.isArray(value)) return value.map(unmarked);
  if (value instanceof Float) return value.value;
  return typeof value === "bigint" && Number.isSafeInteger(Number(value)) ? Number(value) : value;
}

/** Leaves the rest of `target` alone, which the kernel may have changed while it waited. */
function copyChanges(before: Uint8Array, after: Uint8Array, target: Uint8Array): void {
  for (let i = 0; i < after.length; i++) if (after[i] !== before[i]) target[i] = after[i];
}

function report(error: unknown): [Code, string] {
  if (error instanceof OpdError) return [error.code, error.stack ?? error.message];
  return [Code.Unknown, typeof error === "string" ? error : inspect(error)];
}

export class Invocation implements Parent {
  readonly id: number;
  readonly lane: Lane;
  readonly op: string;
  readonly key: string;
  readonly keys: readonly string[];
  readonly args: Value[];
  frame: Frame | undefined;
  ended = false;
  around: Parent["around"];
  readonly #exactArgs: Value[];
  readonly #lent: Tensor[];
  readonly #alsoWritten: number[];
  #schema: Schema = { args: [], returns: [] };
  #mirrors: Mirror[] = [];

  /** Copies what it needs of `invoke`. */
  constructor(
    readonly session: Session,
    invoke: Invoke,
    floats: Invoke,
  ) {
    this.id = Number(invoke.frame);
    this.lane = new Lane(session.lanes);
    ({ op: this.op, key: this.key, keys: this.keys } = invoke);
    this.args = receive(invoke.args, (description) => this.#borrow(description)) as Value[];
    this.#exactArgs = exact(this.args, invoke.args, floats.args) as Value[];
    this.#lent = tensorsIn(this.args);
    this.#alsoWritten = invoke.also_written?.map(Number) ?? [];
  }

  /** Splits arguments in schema order for a call. One passed on unchanged stays 2.0 or 2. */
  arrange(given: readonly Value[]): { args: Value[]; kwargs: Kwargs; written: Written[] } {
    const slots = this.#schema.args;
    if (!Array.isArray(given) || given.length > slots.length)
      throw invalid(
        `${this.op}: expected at most ${slots.length} arguments in an array, got ${describe(given)}`,
      );
    const args: Value[] = [];
    const kwargs: Record<string, Value> = {};
    given.forEach((value: Value, i) => {
      if (same(value, unmarked(this.#exactArgs[i]))) value = this.#exactArgs[i];
      if (slots[i].keywordOnly) kwargs[slots[i].name] = value;
      else args.push(value);
    });
    return { args, kwargs, written: writtenArguments(this.#schema) };
  }

  /** Answers request `id`, whatever happens. */
  async serve(id: number, hosted: Hosted): Promise<void> {
    const { connection } = this.session;
    connection.hold();
    try {
      this.#schema = await hosted.schema(this);
      if (hosted.data) await this.#fetch();
      this.frame = new Frame(this);
      const result = await this.session.inFrame(this, hosted.run.bind(null, this.frame));
      await this.#reply(id, result);
    } catch (error) {
      this.#end();
      connection.respond(id, report(error), null);
    } finally {
      connection.release();
    }
  }

  /** An operation of the host's own in this frame, before the kernel runs. */
  operation(): Operation {
    return new Operation(this.session, { parent: this }, this.lane.submit);
  }

  #borrow(description: Description): Tensor {
    const tensor = new Tensor(this.session, this.session.handles.adopt(description));
    tensor.handle.lender = this;
    if (description.data) tensor.local = copyArray(description.dtype, description.data);
    return tensor;
  }

  #end(): void {
    this.ended = true;
    for (const { handle } of this.#lent) handle.disown();
  }

  /** Reads the arguments that didn't fit the `invoke`, so that a plain function can use them. */
  async #fetch(): Promise<void> {
    for (const tensor of this.#lent)
      if (tensor.device !== "meta" && !tensor.batched)
        tensor.local ??= await read(this.operation(), tensor.handle);
    const written = this.args.filter(
      (_, i) => this.#schema.args[i].written || this.#alsoWritten.includes(i),
    );
    this.#mirrors = tensorsIn(written).flatMap((tensor) =>
      tensor.local ? [{ tensor, clean: bytesOf(tensor.local).slice() }] : [],
    );
    if (this.#mirrors.length) this.around = (operation, job) => this.#mirrored(operation, job);
  }

  async #mirrored<T>(operation: Operation, job: Job<T>): Promise<T> {
    await this.#flush(operation.regardless());
    let result: T | undefined;
    try {
      return (result = await job(operation));
    } finally {
      await this.#refresh(operation.regardless()).catch((error: unknown) => {
        discard(result);
        throw error;
      });
    }
  }

  async #flush(operation: Operation): Promise<void> {
    for (const { tensor, clean } of this.#mirrors) {
      const bytes = bytesOf(tensor.local!);
      if (Buffer.compare(bytes, clean) === 0) continue;
      clean.set(bytes);
      await write(operation, tensor.handle, clean);
    }
  }

  async #refresh(operation: Operation): Promise<void> {
    for (const mirror of this.#mirrors) {
      const { tensor, clean } = mirror;
      const fresh = await read(operation, tensor.handle);
      mirror.clean = bytesOf(fresh);
      if (fresh.byteLength !== clean.length) tensor.local = fresh.slice();
      else if (Buffer.compare(mirror.clean, clean) !== 0)
        copyChanges(clean, mirror.clean, bytesOf(tensor.local!));
    }
  }

  async #reply(id: number, result: unknown): Promise<void> {
    const parcel = new Parcel(this.session);
    const body = result === REDISPATCH ? { redispatch: true } : this.#results(parcel, result);
    this.#end();
    const sending = this.lane.exclusively(async (submit) => {
      const operation = new Operation(this.session, { parent: this }, submit);
      await this.#flush(operation);
      await parcel.deliver(operation, () => this.session.connection.respond(id, null, body));
    });
    await keeping(parcel.uses, sending);
  }

  #results(parcel: Parcel, result: unknown): unknown[] {
    const { returns } = this.#schema;
    if (returns.length === 0) return [];
    const values = returns.length === 1 ? [result] : (result ?? returns.map(() => undefined));
    try {
      if (!Array.isArray(values) || values.length !== returns.length)
        throw invalid(`expected an array of ${returns.length} results, got ${describe(result)}`);
      return returns.map((slot, i) => parcel.add(this.#result(slot, values[i]), "result", i));
    } catch (error) {
      const placed = locate(error, "the kernel's reply");
      throw placed instanceof OpdError ? new OpdError(Code.Internal, placed.message) : placed;
    }
  }

  #result(slot: Slot, value: unknown): unknown {
    if (slot.written) {
      const argument = this.args[this.#schema.args.findIndex(({ alias }) => alias === slot.alias)];
      const isItsData =
        isTypedArray(value) && argument instanceof Tensor && value === argument.local;
      if (value === undefined || isItsData) return argument;
    }
    if (!slot.type.startsWith("Tensor")) return value;
    const convert = (item: unknown): unknown => {
      if (Array.isArray(item)) return { data: item };
      if (slot.alias || !(item instanceof Tensor) || !item.touched) return item;
      // A kernel may compute in its copy of an argument, and return that argument.
      const { dtype, shape, device, local } = item as Tensor;
      return this.#mirrors.some(({ tensor }) => tensor === item)
        ? item
        : { dtype, shape, device, data: local };
    };
    return slot.type.includes("[") && Array.isArray(value) ? value.map(convert) : convert(value);
  }
}
