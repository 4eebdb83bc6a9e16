// Turns JavaScript values into the protocol's and back. See Note [Numbers on the wire].
import {
  type Packed,
  type TensorData,
  type TypedArray,
  isTensorData,
  isTypedArray,
  pack,
} from "./elements";
import { describe, invalid, locate } from "./errors";
import type { Description, Handle } from "./handles";
import { isPlainObject } from "./options";
import type { Operation, Session } from "./session";
import { Tensor, secure } from "./tensor";
import { put } from "./transfer";

/** @internal */
export const MAX_NESTING = 24;

/** A number that counts as a float even if it is whole. */
export class Float {
  constructor(readonly value: number) {}
}

/** JavaScript has no 2.0 apart from 2, but they promote differently. `float(2)` is 2.0. */
export function float(value: number): Float {
  if (typeof value !== "number") throw invalid(`float: expected a number, got ${describe(value)}`);
  return new Float(value);
}

/** An argument of an operator, or the result of a kernel. */
export type Value =
  | Tensor
  | TypedArray
  | TensorData
  | Float
  | number
  | bigint
  | boolean
  | string
  | null
  | undefined
  | readonly Value[];

export type Kwargs = Readonly<Record<string, Value>>;

/** @internal Whether the last argument of a call is its keyword arguments. */
export function isKwargs(value: unknown): value is Kwargs {
  return isPlainObject(value) && !isTensorData(value);
}

function hasBigint(value: unknown, depth = 0): boolean {
  if (!Array.isArray(value)) return typeof value === "bigint";
  if (depth > MAX_NESTING) throw invalid(`arrays nest more than ${MAX_NESTING} deep`);
  return value.some((item) => hasBigint(item, depth + 1));
}

/** @internal The values of one message, and the tensors that must be in the daemon for it. */
export class Parcel {
  readonly uses: Handle[] = [];
  /** The names or positions of the values that hold a typed array of the program's. */
  readonly copied = new Set<string | number>();
  readonly #session: Session;
  readonly #uploads: { packed: Packed; slot: { id: number } }[] = [];
  #room: number;
  #typedArrays = 0;

  constructor(session: Session) {
    this.#session = session;
    this.#room = session.pieceBytes;
  }

  get hasUploads(): boolean {
    return this.#uploads.length > 0;
  }

  /**
   * A whole number is an integer, but an array's numbers are floats unless it has a bigint. The
   * daemon then reads the array as a float32 tensor or as an `int[]`, whichever the schema says.
   */
  add(value: unknown, place: string, name: string | number): unknown {
    try {
      const before = this.#typedArrays;
      const converted = this.#convert(value, !Array.isArray(value) || hasBigint(value));
      if (this.#typedArrays > before) this.copied.add(name);
      return converted;
    } catch (error) {
      throw locate(error, `${place} ${typeof name === "string" ? `'${name}'` : name}`);
    }
  }

  /** Runs `send` with the large tensors in the daemon, and frees them afterwards. */
  async deliver<T>(operation: Operation, send: () => T | Promise<T>): Promise<T> {
    const temporaries: Handle[] = [];
    try {
      for (const { packed, slot } of this.#uploads) {
        const handle = this.#session.handles.reserve();
        temporaries.push(handle);
        slot.id = handle.id;
        await put(operation, handle, packed);
      }
      return await send();
    } finally {
      for (const handle of temporaries) handle.disown();
    }
  }

  #convert(value: unknown, integers: boolean): unknown {
    if (value instanceof Tensor) {
      const handle = value.handleFor(this.#session);
      this.uses.push(handle);
      return { id: handle.id };
    }
    if (typeof value === "number")
      return integers && Number.isSafeInteger(value) && !Object.is(value, -0)
        ? BigInt(value)
        : value;
    if (typeof value === "bigint" && BigInt.asIntN(64, value) !== value)
      throw invalid(`${value} doesn't fit int64`);
    if (value === null || value === undefined) return null;
    if (["bigint", "boolean", "string"].includes(typeof value)) return value;
    if (value instanceof Float) return value.value;
    if (Array.isArray(value)) return value.map((item) => this.#convert(item, integers));
    if (isTypedArray(value) || (typeof value === "object" && isTensorData(value))) {
      if (isTypedArray(value) || isTypedArray(value.data)) this.#typedArrays++;
      return this.#tensor(pack(value));
    }
    throw invalid(`expected a tensor, array, number, boolean or string, got ${describe(value)}`);
  }

  #tensor(given: Packed): unknown {
    const packed = secure(this.#session, given);
    const { dtype, shape, device, bytes } = packed;
    if (device === "meta") return { dtype, shape, device };
    if (bytes.length <= this.#room) {
      this.#room -= bytes.length;
      return { dtype, shape, device, data: bytes };
    }
    const slot = { id: 0, temporary: true }; // so that the daemon refuses a write that would be lost
    this.#uploads.push({ packed, slot });
    return slot;
  }
}

/** @internal An integer is a number if that is exact, and else a bigint. */
export function receive(value: unknown, tensor: (description: Description) => Tensor): unknown {
  if (typeof value === "bigint") return Number.isSafeInteger(Number(value)) ? Number(value) : value;
  if (typeof value !== "object" || value === null) return value;
  if (Array.isArray(value)) return value.map((item) => receive(item, tensor));
  return tensor(value as Description);
}
