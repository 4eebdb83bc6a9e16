/** A definition, a kernel, a key or the like. It lasts until it is removed or its client closes. */
export class Registration {
  /** As `Client.table` shows it. */
  readonly id: number;
  readonly #unregister: () => Promise<void>;
  #removal: Promise<void> | undefined;

  /** @internal */
  constructor(id: number, unregister: () => Promise<void>) {
    this.id = id;
    this.#unregister = unregister;
  }

  /** Once it is removed, or its client has closed, this does nothing. */
  remove(): Promise<void> {
    return (this.#removal ??= this.#unregister().catch((error: unknown) => {
      this.#removal = undefined;
      throw error;
    }));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.remove();
  }

  /** Starts the removal, which comes before the stream's later calls. */
  [Symbol.dispose](): void {
    this.remove().catch(() => {});
  }
}
