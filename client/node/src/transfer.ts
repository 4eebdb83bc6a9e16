// Moves elements to and from the daemon, in pieces and with no second copy of the whole.
import { type FileHandle, constants, open } from "node:fs/promises";
import {
  type Arrays,
  type DType,
  type Packed,
  bytesOf,
  copyArray,
  elementCount,
  elementSize,
  newArray,
} from "./elements";
import { Code, OpdError, invalid } from "./errors";
import type { Description, Handle } from "./handles";
import type { Operation } from "./session";

const PIECES_IN_FLIGHT = 4;

/** Calls `move` with each range of elements. After a failure it waits for those in flight. */
async function inPieces(
  operation: Operation,
  handle: Handle,
  move: (start: number, count: number) => Promise<unknown>,
): Promise<void> {
  const total = elementCount(handle.shape);
  const step = operation.session.pieceBytes / elementSize(handle.dtype);
  const failures: unknown[] = [];
  let next = 0;
  const work = async (): Promise<void> => {
    try {
      while (next < total && !failures.length) {
        const start = next;
        next += step;
        await move(start, Math.min(step, total - start));
      }
    } catch (error) {
      failures.push(error);
    }
  };
  await Promise.all(Array.from({ length: PIECES_IN_FLIGHT }, work));
  if (failures.length) throw failures[0];
}

export function isLarge({ pieceBytes }: { pieceBytes: number }, bytes: number): boolean {
  return bytes > pieceBytes;
}

/** Borrows `bytes`, which must fill the tensor, until it settles. */
export function write(operation: Operation, handle: Handle, bytes: Uint8Array): Promise<void> {
  const { id, dtype } = handle;
  if (!isLarge(operation.session, handle.bytes))
    return operation.request("write", { id, data: bytes });
  return inPieces(operation, handle, (start, count) => {
    const size = elementSize(dtype);
    if (bytes.length === 0) throw invalid("the array's buffer was detached while it was sent");
    const piece = bytes.subarray(start * size, (start + count) * size);
    return operation.request("write", { id, start }, undefined, piece);
  });
}

/** Binds `handle` to a new tensor, whose bytes it borrows until it settles. */
export async function put(operation: Operation, handle: Handle, packed: Packed): Promise<void> {
  const { dtype, shape, device, bytes } = packed;
  const { id } = handle;
  const describe = (description: Description): Handle => handle.describe(description);
  if (device !== "meta" && !isLarge(operation.session, elementCount(shape) * elementSize(dtype))) {
    await operation.request("put", { id, tensor: { dtype, shape, device, data: bytes } }, describe);
    return;
  }
  await operation.request("allocate", { id, dtype, shape, device }, describe);
  if (device !== "meta") await write(operation, handle, bytes);
}

async function readRange(file: FileHandle, start: number, count: number): Promise<Uint8Array> {
  const piece = new Uint8Array(count);
  for (let done = 0; done < count;) {
    const { bytesRead } = await file.read(piece, done, count - done, start + done);
    if (bytesRead === 0) throw new OpdError(Code.FailedPrecondition, "it shrank while it was read");
    done += bytesRead;
  }
  return piece;
}

/** @internal Binds `handle` to a new uint8 tensor of a regular file's bytes. */
export async function putFile(operation: Operation, handle: Handle, path: string): Promise<void> {
  const { id } = handle;
  // Opening a pipe would wait for a writer.
  const file = await open(path, constants.O_RDONLY | constants.O_NONBLOCK);
  try {
    const about = await file.stat();
    if (!about.isFile()) throw invalid("it is not a regular file");
    const fields = { id, dtype: "uint8", shape: [about.size] };
    await operation.request("allocate", fields, (made: Description) => handle.describe(made));
    await inPieces(operation, handle, async (start, count) =>
      operation.request("write", { id, start }, undefined, await readRange(file, start, count)),
    );
  } finally {
    await file.close();
  }
}

export async function read(operation: Operation, handle: Handle): Promise<Arrays[DType]> {
  const { id, dtype, shape } = handle;
  if (!isLarge(operation.session, handle.bytes))
    return operation.request("get", { id }, ({ data }: Description) => copyArray(dtype, data!));
  const array = newArray(dtype, elementCount(shape));
  await inPieces(operation, handle, (start, count) =>
    operation.request("get", { id, start, count }, ({ data }: Description) =>
      bytesOf(array).set(data!, start * elementSize(dtype)),
    ),
  );
  return array;
}

/** Learns the shape of a tensor that an operator may have resized, from a second name for it. */
export async function redescribe(operation: Operation, handle: Handle): Promise<void> {
  const alias = handle.table.reserve();
  try {
    handle.describe(await operation.request("put", { id: alias.id, tensor: { id: handle.id } }));
  } finally {
    alias.disown();
  }
}
