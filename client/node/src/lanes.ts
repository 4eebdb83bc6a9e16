// Keeps requests in order, and holds back those that the daemon's limits would refuse.
//
// Note [Every lane moves]: a lane is the requests of one stream or one frame. All lanes share a
// window, but a frame may always have one request in flight, since the calls that fill the window
// may be waiting for it. So may a stream, if the daemon has room for another. The window also
// bounds what waits in the socket's buffer.
import type { Connection, Request, Settle } from "./connection";
import { Code, OpdError } from "./errors";

const WINDOW_REQUESTS = 1024;
const WINDOW_BYTES = 16 << 20;

/** An array's `shift` takes linear time once it is long. */
class Queue<T> {
  #front: T[] = [];
  #back: T[] = [];

  peek(): T | undefined {
    if (!this.#front.length && this.#back.length)
      [this.#front, this.#back] = [this.#back.reverse(), this.#front];
    return this.#front.at(-1);
  }

  shift(): T | undefined {
    this.peek();
    return this.#front.pop();
  }

  push(item: T): void {
    this.#back.push(item);
  }
}

export interface Entry {
  request: Request;
  settle: Settle;
  /** If it is abandoned before the request's turn comes, the request is never sent. */
  operation: { abandoned: boolean };
}

export type Submit = (entry: Entry) => void;

export class Lanes {
  readonly #streams = new Map<number, Lane>();
  readonly #waiting = new Queue<Lane>();
  #limits = { requests: 1, streams: 1, bytes: Infinity };
  #requests = 0;
  #bytes = 0;
  #busyStreams = 0;

  constructor(readonly connection: Connection) {}

  /** Leaves most of each of the daemon's limits for the calls that kernels make. */
  setLimits(limits: Record<string, number>): void {
    const requests = Math.ceil(limits.max_pending / 4);
    this.#limits = {
      requests: Math.min(requests, WINDOW_REQUESTS),
      streams: Math.min(requests, limits.max_streams, Math.ceil(limits.max_running / 4)),
      bytes: limits.max_pending_memory / 4,
    };
  }

  stream(number: number): Lane {
    let lane = this.#streams.get(number);
    if (!lane) this.#streams.set(number, (lane = new Lane(this, number)));
    return lane;
  }

  forget(stream: number): void {
    this.#streams.delete(stream);
  }

  /** Counts in one more request of `lane`, or refuses it and sees that the lane is woken. */
  admit(lane: Lane, bytes: number): boolean {
    if (lane.inFlight > 0) {
      if (this.#requests >= this.#limits.requests) return false;
      if (this.#bytes + bytes > Math.min(this.#limits.bytes, WINDOW_BYTES)) return false;
    } else if (lane.stream !== undefined) {
      if (!this.#hasRoomForStream()) {
        if (!lane.waiting) this.#waiting.push(lane);
        lane.waiting = true;
        return false;
      }
      this.#busyStreams++;
    }
    lane.inFlight++;
    this.#requests++;
    this.#bytes += bytes;
    return true;
  }

  retire(lane: Lane, bytes: number): void {
    this.#requests--;
    this.#bytes -= bytes;
    if (--lane.inFlight === 0 && lane.stream !== undefined) this.#busyStreams--;
    for (let next; this.#hasRoomForStream() && (next = this.#waiting.shift());) {
      next.waiting = false;
      next.advance();
    }
    lane.advance();
  }

  #hasRoomForStream(): boolean {
    return this.#busyStreams < this.#limits.streams && this.#bytes < this.#limits.bytes;
  }
}

export class Lane {
  inFlight = 0;
  waiting = false;
  readonly #lanes: Lanes;
  readonly #queue = new Queue<Entry | (() => void)>();
  /** The requests of the job that has the lane to itself. */
  #turn: Queue<Entry> | undefined;

  /** A frame's lane has no `stream`. */
  constructor(
    lanes: Lanes,
    readonly stream?: number,
  ) {
    this.#lanes = lanes;
  }

  readonly submit: Submit = (entry) => {
    this.#queue.push(entry);
    this.advance();
  };

  /** Runs `job` once all earlier requests are sent, and sends no later one until it has ended. */
  async exclusively<T>(job: (submit: Submit) => Promise<T>): Promise<T> {
    const turn = new Queue<Entry>();
    await new Promise<void>((begin) => {
      this.#queue.push(() => {
        this.#turn = turn;
        begin();
      });
      this.advance();
    });
    try {
      return await job((entry) => {
        turn.push(entry);
        this.advance();
      });
    } finally {
      this.#turn = undefined;
      this.advance();
    }
  }

  advance(): void {
    for (let next; (next = (this.#turn ?? this.#queue).peek());) {
      const source = this.#turn ?? this.#queue;
      if (typeof next === "function") next();
      else if (next.operation.abandoned) next.settle(new OpdError(Code.Cancelled, "never sent"));
      else if (!this.#send(next)) return;
      source.shift();
    }
    // Stream 0 stays, as most programs use no other.
    if (this.stream && !this.inFlight && !this.#turn && !this.waiting)
      this.#lanes.forget(this.stream);
  }

  #send({ request, settle }: Entry): boolean {
    const bytes = request.chunks.reduce((sum, chunk) => sum + chunk.length, 0);
    if (!this.#lanes.admit(this, bytes)) return false;
    this.#lanes.connection.send(request, (error, result) => {
      settle(error, result);
      this.#lanes.retire(this, bytes);
    });
    return true;
  }
}
