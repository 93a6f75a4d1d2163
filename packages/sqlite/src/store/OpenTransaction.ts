import { AsyncLocalStorage } from 'node:async_hooks';
import { CommitbusError } from '@commitbus/core';
import type { Connection } from '../database/Connection';
import type { SharedFile } from '../database/SharedFile';
import { prepared } from '../database/statements';

const callers = new AsyncLocalStorage<OpenTransaction>();
const openOn = new WeakMap<SharedFile, OpenTransaction>();
let ownCalls = 0;

/** Marks the statements that `call` runs as ours, so that `watchDatabase` lets them pass. */
export function asOwner<T>(call: () => T): T {
  ownCalls++;
  try {
    return call();
  } finally {
    ownCalls--;
  }
}

export function isOwnCall(): boolean {
  return ownCalls > 0;
}

/** A store transaction, from its BEGIN until its work has settled. */
export class OpenTransaction {
  /** An unfinished iterator makes the connection refuse COMMIT and ROLLBACK. */
  readonly iterators = new Set<Iterator<unknown>>();
  #ended = false;
  #working = false;
  #broken?: CommitbusError;

  constructor(
    readonly connection: Connection,
    private readonly internal: boolean,
  ) {
    // It tells this transaction from one that `exec('rollback; begin')` put in its place.
    if (!internal) asOwner(() => prepared(connection.db, 'savepoint commitbus').run());
    openOn.set(connection.file, this);
  }

  static on(file: SharedFile): OpenTransaction | undefined {
    return openOn.get(file);
  }

  /** The transaction on this file whose work is calling. After a timeout it has ended, while the work goes on. */
  static ofCaller(file: SharedFile): OpenTransaction | undefined {
    const transaction = callers.getStore();
    return transaction?.connection.file === file && transaction.#working ? transaction : undefined;
  }

  get ended(): boolean {
    return this.#ended;
  }

  async run<T>(work: () => Promise<T>): Promise<T> {
    if (this.internal) return work();
    this.#working = true;
    try {
      return await callers.run(this, work);
    } finally {
      this.#working = false;
    }
  }

  /** Runs `call` inside this transaction, or throws. */
  use<T>(call: () => T): T {
    if (this.#ended) throw new CommitbusError('TRANSACTION_ENDED', 'The transaction has ended or timed out');
    if (!this.connection.db.inTransaction) this.#break();
    if (this.#broken) throw this.#broken;
    try {
      return asOwner(call);
    } catch (error) {
      if (!this.connection.db.inTransaction) this.#break(error);
      throw error;
    }
  }

  commit(): void {
    this.#closeIterators();
    this.use(() => {
      try {
        if (!this.internal) this.connection.finish('release commitbus');
      } catch (error) {
        throw this.#break(error);
      }
      this.connection.commit();
    });
    this.end();
  }

  /** Rolls back, unless it has committed. */
  end(): void {
    if (this.#ended) return;
    this.#ended = true;
    openOn.delete(this.connection.file);
    this.#closeIterators();
    asOwner(() => this.connection.rollBack());
  }

  #closeIterators(): void {
    for (const iterator of this.iterators) iterator.return?.();
    this.iterators.clear();
  }

  #break(cause?: unknown): CommitbusError {
    this.#broken ??= new CommitbusError(
      'ROLLED_BACK',
      'The transaction was ended midway: SQLite rolled it back after an error, or its work ran COMMIT or ROLLBACK',
      { cause },
    );
    return this.#broken;
  }
}
