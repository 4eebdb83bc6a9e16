/// <reference lib="esnext.disposable" preserve="true" />
export { Client, connect } from "./client";
export type { CallOptions, Info, KernelResult, Operator, Ops, Stats, Table } from "./client";
export type {
  Arrays,
  DType,
  Device,
  Element,
  Nested,
  TensorData,
  TensorOptions,
  TypedArray,
} from "./elements";
export { Code, OpdError } from "./errors";
export { Frame, REDISPATCH, type RedispatchOptions } from "./frame";
export type { ConnectOptions, Options, RegisterOptions } from "./options";
export { Registration } from "./registration";
export { Tensor } from "./tensor";
export { type Float, type Kwargs, type Value, float } from "./values";
