// A tensor in the daemon, as programs see it.
import {
  type Arrays,
  type DType,
  type Device,
  type Element,
  type Nested,
  type Packed,
  type TensorData,
  type TypedArray,
  elementCount,
  nest,
  pack,
  showShape,
} from "./elements";
import { Code, OpdError, invalid } from "./errors";
import type { Handle } from "./handles";
import type { Options } from "./options";
import type { Job, Session } from "./session";
import * as transfer from "./transfer";

const MAX_ELEMENTS_SHOWN = 1000;

/** @internal Copies elements that fit one message, so that the caller may reuse its array. */
export function secure(session: Session, packed: Packed): Packed {
  if (transfer.isLarge(session, packed.bytes.length)) return packed;
  return { ...packed, bytes: Buffer.from(packed.bytes) };
}

/** A tensor in the daemon. It lasts until it is freed or collected, or its client closes. */
export class Tensor<D extends DType = DType> {
  /** @internal */
  readonly handle: Handle;
  /** @internal A kernel's copy of its argument's elements. */
  local: Arrays[DType] | undefined;
  /** @internal Whether the kernel has had the chance to change that copy. */
  touched = false;
  /** @internal */
  readonly ballast: unknown;
  readonly #session: Session;

  /** @internal */
  constructor(session: Session, handle: Handle) {
    this.#session = session;
    this.handle = handle;
    if (handle.id > 0) this.ballast = session.handles.watch(this);
  }

  get dtype(): D {
    return this.handle.dtype as D;
  }

  get shape(): readonly number[] {
    return Object.freeze(this.handle.shape);
  }

  get device(): Device {
    return this.handle.device;
  }

  /** Whether it stands for a whole batch under vmap. It then has one sample's shape, and no data. */
  get batched(): boolean {
    return this.handle.level !== undefined;
  }

  /**
   * The row-major elements of a kernel's argument. If the schema says that the operator writes the
   * argument, changes to them reach the caller. Any other tensor has `read`.
   */
  get data(): Arrays[D] {
    if (!this.local) {
      this.#checkNotBatched("data");
      const message = `the elements of ${this.toString()} are not here; use await tensor.read()`;
      throw new OpdError(Code.FailedPrecondition, message);
    }
    this.touched = true;
    return this.local as Arrays[D];
  }

  /** A new array of the elements, in row-major order. */
  async read(options?: Options): Promise<Arrays[D]> {
    const job: Job<unknown> = (operation) => transfer.read(operation, this.handle);
    return (await this.#move("read", job, options)) as Arrays[D];
  }

  /** The elements as nested arrays: of booleans for bool, bigints for int64, and else numbers. */
  async toArray(options?: Options): Promise<Nested> {
    return nest(await this.read(options), this.dtype, this.shape);
  }

  /** The only element. */
  async item(options?: Options): Promise<Element> {
    this.#checkNotBatched("item");
    if (elementCount(this.shape) !== 1)
      throw invalid(`item: expected one element, got shape ${showShape(this.shape)}`);
    return nest(await this.read(options), this.dtype, []) as Element;
  }

  /** Takes the same shape, or a flat array. One over 1 MB is borrowed until this settles. */
  async write(data: TypedArray | Nested | TensorData, options?: Options): Promise<void> {
    const packed = pack(data, { dtype: this.dtype });
    const [wanted, given] = [showShape(this.shape), showShape(packed.shape)];
    const fits =
      packed.shape.length > 1
        ? given === wanted
        : elementCount(packed.shape) === elementCount(this.shape);
    if (!fits) throw invalid(`write: expected shape ${wanted}, got ${given}`);
    const { bytes } = secure(this.#session, packed);
    await this.#move(
      "write",
      (operation) => transfer.write(operation, this.handle, bytes),
      options,
    );
  }

  /** Calls already started keep the tensor. A second `free` does nothing. */
  free(): void {
    if (this.handle.id > 0) this.handle.disown();
  }

  [Symbol.dispose](): void {
    this.free();
  }

  toString(): string {
    const place = this.device === "cpu" ? "" : ` on ${this.device}`;
    const state = `${this.batched ? ", batched" : ""}${this.handle.owned ? "" : ", freed"}`;
    return `Tensor(${this.dtype} ${showShape(this.shape)}${place}${state})`;
  }

  /** @internal */
  [Symbol.for("nodejs.util.inspect.custom")](
    _depth: number,
    options: object,
    inspect: (value: unknown, options: object) => string,
  ): string {
    if (!this.local || this.local.length > MAX_ELEMENTS_SHOWN) return this.toString();
    return `${this.toString()} ${inspect(nest(this.local, this.dtype, this.shape), options)}`;
  }

  /** @internal The handle, if `session` may name it. */
  handleFor(session: Session): Handle {
    if (session !== this.#session) throw invalid("the tensor belongs to another client");
    if (this.handle.owned) return this.handle;
    if (this.batched && this.handle.id > 0 && !session.handles.isInLevel(this.handle))
      throw invalid("the batched tensor has escaped its vmap");
    const why = this.handle.id < 0 ? "was lent to a kernel that has returned" : "has been freed";
    throw new OpdError(Code.NotFound, `the tensor ${why}`);
  }

  #checkNotBatched(what: string): void {
    if (this.batched)
      throw invalid(`${what}: a batched tensor has no data; return it from vmap's function first`);
  }

  #move<T>(what: string, job: Job<T>, options?: Options): Promise<T> {
    const session = this.#session;
    const handle = this.handleFor(session);
    this.#checkNotBatched(what);
    if (handle.device === "meta") throw invalid(`${what}: a meta tensor has no data`);
    const exclusive = transfer.isLarge(session, handle.bytes);
    return session.perform(what, session.scope(options), job, { uses: [handle], exclusive });
  }
}
