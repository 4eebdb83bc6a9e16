// The lifetime of one client's tensors in the daemon.
import type { Connection } from "./connection";
import { type DType, type Device, elementCount, elementSize } from "./elements";
import type { Parent } from "./session";

export interface Description {
  id: number;
  dtype: DType;
  shape: readonly number[];
  device: Device;
  /** The elements, in a tensor that came inline. */
  data?: Uint8Array;
  /** The vmap level, in a batched tensor. */
  level?: number | bigint;
}

const FIRST_DAEMON_ID = 2 ** 31;
const YOUTH_MS = 20;
const BALLAST_EVERY = 64 << 20;

const collected = new FinalizationRegistry<Handle>((handle) => handle.disown());

// Registering an owner with the collector is costly, and most are freed at once. So they wait here,
// and only those that are still in use after a moment are registered.
let young: { readonly handle: Handle }[] = [];

function registerYoung(): void {
  for (const owner of young) if (owner.handle.owned) collected.register(owner, owner.handle);
  young = [];
}

/** An id, which is freed once its owner and every operation that names it have let go. */
export class Handle {
  owned = true;
  dtype: DType = "uint8";
  shape: readonly number[] = [0];
  device: Device = "cpu";
  /** The vmap level that it is batched at. Its shape is then that of one sample. */
  level: number | undefined;
  /** How many tensors of that shape it stands for. */
  samples = 1;
  /** The frame that a borrowed handle belongs to. */
  lender: Parent | undefined;
  #users = 1;

  constructor(
    readonly table: Handles,
    readonly id: number,
  ) {}

  get bytes(): number {
    if (this.device === "meta") return 0;
    return this.samples * elementCount(this.shape) * elementSize(this.dtype);
  }

  describe({ dtype, shape, device, level }: Description): this {
    this.dtype = dtype;
    this.shape = shape.map(Number);
    this.device = device;
    this.level = level === undefined ? undefined : Number(level);
    return this;
  }

  retain(): void {
    this.#users++;
  }

  release(): void {
    if (--this.#users === 0) this.table.free(this);
  }

  disown(): void {
    if (!this.owned) return;
    this.owned = false;
    this.release();
  }
}

export class Handles {
  readonly #connection: Connection;
  readonly #spareIds: number[] = [];
  readonly #levels = new Map<number | undefined, { samples: number; handles: Set<Handle> }>();
  #lastId = 0;
  #growth = 0;

  constructor(connection: Connection) {
    this.#connection = connection;
  }

  /** A handle for a request to bind. */
  reserve(): Handle {
    return new Handle(this, this.#spareIds.pop() ?? ++this.#lastId);
  }

  /** The handle that the daemon has described. */
  adopt(description: Description): Handle {
    const handle = new Handle(this, Number(description.id)).describe(description);
    const level = handle.id > 0 ? this.#levels.get(handle.level) : undefined;
    level?.handles.add(handle);
    handle.samples = level?.samples ?? 1;
    return handle;
  }

  /** A batched tensor is of no use outside its level, so the function given back frees them all. */
  enterLevel(id: number, size: number, outer: number | undefined): () => void {
    const handles = new Set<Handle>();
    this.#levels.set(id, { samples: size * (this.#levels.get(outer)?.samples ?? 1), handles });
    return () => {
      this.#levels.delete(id);
      for (const handle of handles) handle.disown();
    };
  }

  isInLevel({ level }: Handle): boolean {
    return this.#levels.has(level);
  }

  /**
   * Frees the handle when its `owner` is collected. The collector can't see the daemon's memory, and
   * would let small owners of large tensors fill it. So while that memory grows, an owner is now
   * and then given ballast to keep: a buffer that the collector counts, but that takes no pages
   * because nothing touches it.
   */
  watch(owner: { readonly handle: Handle }): unknown {
    if (young.push(owner) === 1) setTimeout(registerYoung, YOUTH_MS).unref();
    const grown = this.#growth;
    const due = grown >= BALLAST_EVERY;
    this.#growth = (due ? 0 : grown) + owner.handle.bytes;
    return due ? Buffer.allocUnsafeSlow(Math.min(Math.floor(grown / 2), BALLAST_EVERY)) : undefined;
  }

  free(handle: Handle): void {
    const { id, bytes, level } = handle;
    if (id < 0) return; // borrowed, so it ends with its frame
    this.#levels.get(level)?.handles.delete(handle);
    this.#growth = Math.max(this.#growth - bytes, 0);
    this.#connection.free(id);
    if (id < FIRST_DAEMON_ID) this.#spareIds.push(id);
  }
}
