// The one error class, and the protocol's codes.

/** The codes of the protocol, which are gRPC's. */
export enum Code {
  Cancelled = 1,
  Unknown = 2,
  InvalidArgument = 3,
  DeadlineExceeded = 4,
  NotFound = 5,
  AlreadyExists = 6,
  PermissionDenied = 7,
  ResourceExhausted = 8,
  FailedPrecondition = 9,
  Aborted = 10,
  OutOfRange = 11,
  Unimplemented = 12,
  Internal = 13,
  Unavailable = 14,
  DataLoss = 15,
  Unauthenticated = 16,
}

/** A failure, with its code's name as `name`. A kernel that throws one gives its caller that code. */
export class OpdError extends Error {
  readonly code: Code;

  constructor(code: Code, message: string) {
    super(message);
    this.code = code;
  }

  override get name(): string {
    return Code[this.code] ?? "OpdError";
  }
}

export function invalid(message: string): OpdError {
  return new OpdError(Code.InvalidArgument, message);
}

/** Names a value in a message. */
export function describe(value: unknown): string {
  if (typeof value === "string") return `the string ${JSON.stringify(value.slice(0, 100))}`;
  if (typeof value === "function") return "a function";
  if (typeof value !== "object" || value === null) return String(value);
  if (value instanceof Promise) return "a Promise (is an await missing?)";
  if (Array.isArray(value)) return `an array of length ${value.length}`;
  return `an object of class ${value.constructor?.name ?? "Object"}`;
}

/** Says where a refusal of ours arose. Any other error is left alone. */
export function locate(error: unknown, place: string): unknown {
  return error instanceof OpdError ? new OpdError(error.code, `${place}: ${error.message}`) : error;
}
