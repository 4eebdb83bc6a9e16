// A tensor's elements in this process: typed arrays, nested arrays and the way between them.
import { describe, invalid } from "./errors";
import { fromBits, isHalf, toBits } from "./half";

/** The typed array that holds each dtype. The 16-bit floats are held as their bits. */
export interface Arrays {
  bool: Uint8Array;
  uint8: Uint8Array;
  int8: Int8Array;
  int16: Int16Array;
  int32: Int32Array;
  int64: BigInt64Array;
  float16: Uint16Array;
  bfloat16: Uint16Array;
  float32: Float32Array;
  float64: Float64Array;
}

export type DType = keyof Arrays;
/** A backend's name will do too, but the daemon never answers with one. */
export type Device = "cpu" | "meta" | `privateuse${1 | 2 | 3}` | (string & {});
export type Element = number | bigint | boolean;
export type Nested = Element | readonly Nested[];
export type TypedArray = ArrayBufferView & ArrayLike<number | bigint>;

export interface TensorOptions<D extends DType = DType> {
  /** By default a typed array's own; else float32 for numbers, int64 for bigints, or bool. */
  dtype?: D;
  /** By default that of the nesting. A typed array has one dimension. */
  shape?: readonly number[];
  device?: Device;
}

/** Row-major elements, with what they don't say themselves. */
export interface TensorData extends TensorOptions {
  /** A meta tensor needs none, if it has a `shape`. */
  data?: TypedArray | readonly Nested[];
}

/** Checked elements, as the daemon takes them. `bytes` may be the caller's own memory. */
export interface Packed {
  dtype: DType;
  shape: readonly number[];
  device?: Device;
  bytes: Uint8Array;
}

const MAX_DIMENSIONS = 16;

const ARRAYS = {
  bool: Uint8Array,
  uint8: Uint8Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  float16: Uint16Array,
  bfloat16: Uint16Array,
  float32: Float32Array,
  float64: Float64Array,
};

// By class name, since `instanceof` fails for an array from another realm, as under Jest.
const OWN_DTYPES: Partial<Record<string, DType>> = {
  Uint8Array: "uint8",
  Uint8ClampedArray: "uint8",
  Int8Array: "int8",
  Int16Array: "int16",
  Int32Array: "int32",
  BigInt64Array: "int64",
  Float16Array: "float16",
  Float32Array: "float32",
  Float64Array: "float64",
};

export function isTypedArray(value: unknown): value is TypedArray {
  return ArrayBuffer.isView(value) && "length" in value;
}

export function isTensorData(value: object): value is TensorData {
  const { data, shape, device } = value as TensorData;
  return (
    (isTypedArray(data) || Array.isArray(data) || (device === "meta" && shape !== undefined)) &&
    Object.keys(value).every((key) => ["data", "dtype", "shape", "device"].includes(key))
  );
}

export function elementSize(dtype: DType): number {
  return ARRAYS[dtype].BYTES_PER_ELEMENT;
}

export function elementCount(shape: readonly number[]): number {
  return shape.reduce((count, size) => count * size, 1);
}

export function showShape(shape: readonly number[]): string {
  return `[${shape.join(", ")}]`;
}

export function bytesOf(array: ArrayBufferView): Uint8Array {
  return new Uint8Array(array.buffer, array.byteOffset, array.byteLength);
}

export function newArray<D extends DType>(dtype: D, length: number): Arrays[D] {
  return new ARRAYS[dtype](length) as Arrays[D];
}

/** Copies bytes, at any alignment, into an array of their own. */
export function copyArray<D extends DType>(dtype: D, bytes: Uint8Array): Arrays[D] {
  const array = newArray(dtype, bytes.length / elementSize(dtype));
  bytesOf(array).set(bytes);
  return array;
}

function flatten(nested: unknown): { shape: number[]; values: unknown[] } {
  const shape: number[] = [];
  for (let level = nested; Array.isArray(level) || isTypedArray(level); level = level[0]) {
    if (shape.push(level.length) > MAX_DIMENSIONS)
      throw invalid(`a tensor has at most ${MAX_DIMENSIONS} dimensions`);
  }
  const values: unknown[] = [];
  const visit = (level: unknown, depth: number): void => {
    if (depth === shape.length) return void values.push(level);
    if (!(Array.isArray(level) || isTypedArray(level)) || level.length !== shape[depth])
      throw invalid(`expected length ${shape[depth]} at depth ${depth}, got ${describe(level)}`);
    for (let i = 0; i < level.length; i++) visit(level[i], depth + 1);
  };
  visit(nested, 0);
  return { shape, values };
}

function inferDType(values: unknown[]): DType {
  if (values.some((value) => typeof value === "bigint")) return "int64";
  return values.length && values.every((value) => typeof value === "boolean") ? "bool" : "float32";
}

/** Floats are rounded to fit. An integer is stored exactly or refused. */
function convert(values: ArrayLike<unknown>, dtype: DType): TypedArray {
  const array = newArray(dtype, values.length);
  const exact = dtype.includes("int");
  for (let i = 0; i < values.length; i++) {
    const value = values[i];
    if (typeof value !== "number" && typeof value !== "bigint" && typeof value !== "boolean")
      throw invalid(`element ${i}: expected a number, bigint or boolean, got ${describe(value)}`);
    if (dtype === "int64" && typeof value === "number" && !Number.isSafeInteger(value))
      throw invalid(`element ${i}: int64 takes safe integers and bigints, got ${value}`);
    if (dtype === "int64") array[i] = BigInt(value);
    else if (dtype === "bool") array[i] = Number(Number(value) !== 0);
    else array[i] = isHalf(dtype) ? toBits(dtype, Number(value)) : Number(value);
    if (exact && array[i] != value) throw invalid(`element ${i}: ${value} doesn't fit ${dtype}`);
  }
  return array;
}

function packTyped(array: TypedArray, wanted: DType | undefined): Packed {
  const kind = (array as Uint8Array)[Symbol.toStringTag];
  const dtype = wanted ?? OWN_DTYPES[kind];
  if (!dtype) throw invalid(`a ${kind} has no dtype of its own; give one, as in { data, dtype }`);
  const ready = dtype === OWN_DTYPES[kind] || ARRAYS[dtype].name === kind;
  return { dtype, shape: [array.length], bytes: bytesOf(ready ? array : convert(array, dtype)) };
}

function packNested(nested: unknown, wanted: DType | undefined): Packed {
  const { shape, values } = flatten(nested);
  const dtype = wanted ?? inferDType(values);
  return { dtype, shape, bytes: bytesOf(convert(values, dtype)) };
}

/** Takes a typed array, nested arrays, one element or TensorData. */
export function pack(data: unknown, { dtype, shape, device }: TensorOptions = {}): Packed {
  if (typeof data === "object" && data !== null && isTensorData(data)) {
    const own = { dtype: data.dtype, shape: shape ?? data.shape, device: device ?? data.device };
    if (!dtype || !own.dtype || dtype === own.dtype || own.device === "meta")
      return pack(data.data ?? [], { ...own, dtype: dtype ?? own.dtype });
    // The elements mean what their own dtype says, which for a 16-bit float is not their bits.
    const given = pack(data.data ?? [], own);
    const values = nest(copyArray(own.dtype, given.bytes), own.dtype, [elementCount(given.shape)]);
    return pack(values, { ...own, dtype, shape: given.shape });
  }
  if (dtype !== undefined && !Object.hasOwn(ARRAYS, dtype))
    throw invalid(`expected a dtype such as "float32", got ${describe(dtype)}`);
  const packed = isTypedArray(data) ? packTyped(data, dtype) : packNested(data, dtype);
  packed.device = device;
  if (shape === undefined) return packed;
  if (!Array.isArray(shape) || !shape.every((size) => Number.isSafeInteger(size) && size >= 0))
    throw invalid(`a shape is an array of whole numbers, none negative; got ${String(shape)}`);
  const [needed, given] = [elementCount(shape), elementCount(packed.shape)];
  if (needed !== given && device !== "meta")
    throw invalid(`shape ${showShape(shape)} needs ${needed} elements, got ${given}`);
  return { ...packed, shape: Array.from<number>(shape) };
}

/** Gives booleans for bool, bigints for int64, and numbers for the rest. */
export function nest(array: TypedArray, dtype: DType, shape: readonly number[]): Nested {
  let next = 0;
  const build = (depth: number): Nested => {
    if (depth < shape.length) return Array.from({ length: shape[depth] }, () => build(depth + 1));
    const value = array[next++];
    if (dtype === "bool") return value !== 0;
    return isHalf(dtype) ? fromBits(dtype, Number(value)) : value;
  };
  return build(0);
}
