// Cuts a stream of bytes into whole msgpack messages. The library's own stream decoder copies all
// that it holds for each chunk, which is quadratic; this looks at each header once.

const FLOAT64 = 0xcb;
const KEPT_CAPACITY = 4 << 20;

// For each head byte from 0xc0: the width of its length field, and the bytes of fixed size after that.
// prettier-ignore
const LENGTH_WIDTH = [0,0,0,0, 1,2,4, 1,2,4, 0,0, 0,0,0,0, 0,0,0,0, 0,0,0,0,0, 1,2,4, 2,4, 2,4];
// prettier-ignore
const FIXED_SIZE = [0,0,0,0, 0,0,0, 1,1,1, 4,8, 1,2,4,8, 1,2,4,8, 2,3,5,9,17, 0,0,0, 0,0, 0,0];

/** Borrows `message`. `floats` has the offset of each 64-bit float in it. */
export type Deliver = (message: Uint8Array, floats: readonly number[]) => void;

export class Framer {
  readonly #deliver: Deliver;
  #store = Buffer.alloc(0);
  /** The bytes of an unfinished message that are in the store. */
  #held = 0;
  /** The offset in the message of the next header, which may not have arrived. */
  #next = 0;
  /** The values that the message still lacks. */
  #missing = 1;
  #floats: number[] = [];

  constructor(deliver: Deliver) {
    this.#deliver = deliver;
  }

  /** Borrows the first `length` bytes of `chunk`. */
  push(chunk: Buffer, length: number): void {
    const continued = this.#held > 0;
    if (continued) this.#hold(chunk.subarray(0, length));
    const bytes = continued ? this.#store : chunk;
    const end = continued ? this.#held : length;
    let start = 0;
    while (this.#scan(bytes, start, end)) {
      this.#deliver(
        new Uint8Array(bytes.buffer, bytes.byteOffset + start, this.#next),
        this.#floats,
      );
      start += this.#next;
      this.#next = 0;
      this.#missing = 1;
      if (this.#floats.length) this.#floats = [];
    }
    if (continued && start === 0) return;
    this.#held = 0;
    if (this.#store.length > KEPT_CAPACITY) this.#store = Buffer.alloc(0);
    if (start < end) this.#hold(bytes.subarray(start, end));
  }

  #hold(bytes: Buffer): void {
    const needed = this.#held + bytes.length;
    if (needed > this.#store.length) {
      const larger = Buffer.allocUnsafeSlow(2 * needed);
      this.#store.copy(larger, 0, 0, this.#held);
      this.#store = larger;
    }
    this.#store.set(bytes, this.#held);
    this.#held = needed;
  }

  /** Goes on through the message that begins at `start`, and says whether all of it is there. */
  #scan(bytes: Buffer, start: number, end: number): boolean {
    let at = start + this.#next;
    let missing = this.#missing;
    for (; missing > 0 && at < end; missing--) {
      const head = bytes[at];
      if (head < 0xc0 || head >= 0xe0) {
        at++;
        if (head >= 0x80 && head < 0x90) missing += 2 * (head & 0x0f);
        else if (head >= 0x90 && head < 0xa0) missing += head & 0x0f;
        else if (head >= 0xa0 && head < 0xc0) at += head & 0x1f;
        continue;
      }
      const width = LENGTH_WIDTH[head - 0xc0];
      if (at + width >= end) break;
      if (head === FLOAT64) this.#floats.push(at - start);
      const length = width && bytes.readUIntBE(at + 1, width);
      at += 1 + width + FIXED_SIZE[head - 0xc0];
      if (head >= 0xde) missing += 2 * length;
      else if (head >= 0xdc) missing += length;
      else at += length;
    }
    this.#next = at - start;
    this.#missing = missing;
    return missing === 0 && at <= end;
  }
}
