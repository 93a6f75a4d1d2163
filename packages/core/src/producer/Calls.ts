import { Pending } from '../runtime/Pending';

/** Knows whether anyone has awaited it or attached a handler. */
class Watched<T> extends Promise<T> {
  watched = false;

  static override get [Symbol.species](): PromiseConstructor {
    return Promise;
  }

  // biome-ignore lint/suspicious/noThenProperty: it is a promise
  override then<A = T, B = never>(
    fulfilled?: ((value: T) => A | PromiseLike<A>) | null,
    rejected?: ((reason: unknown) => B | PromiseLike<B>) | null,
  ): Promise<A | B> {
    this.watched = true;
    return super.then(fulfilled, rejected);
  }
}

/** The calls made on one `tx`. A failure that its caller never looked at must not let the transaction commit. */
export class Calls {
  readonly #running = new Pending();
  readonly #failures: { promise: Watched<unknown>; error: unknown }[] = [];

  get quiet(): boolean {
    return this.#running.size === 0 && this.#failures.length === 0;
  }

  add<T>(call: Promise<T>): Promise<T> {
    const promise: Watched<T> = new Watched<T>((resolve, reject) => {
      this.#running.add(call).then(resolve, (error) => {
        this.#failures.push({ promise, error });
        // `finish` reports it, so it is not an unhandled rejection as well.
        Promise.prototype.then.call(promise, undefined, () => {});
        reject(error);
      });
    });
    return promise;
  }

  /** Waits for the calls still running, and throws if one of those fails or an earlier failure went unwatched. */
  async finish(): Promise<void> {
    await this.#running.all();
    const missed = this.#failures.find(({ promise }) => !promise.watched);
    if (missed) throw missed.error;
  }
}
