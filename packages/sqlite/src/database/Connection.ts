import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import type { Database } from 'better-sqlite3';
import { isBusy } from './errors';
import { SharedFile } from './SharedFile';
import { prepared } from './statements';

/** `lent` is the user's; `memory` outlives its connections; `file` was opened for this connection alone. */
export type Origin = 'lent' | 'memory' | 'file';

/** SQLite's own waiting blocks the event loop, so our attempts fail at once and the waiting happens here. */
export async function untilFree<T>(attempt: () => T, signal?: AbortSignal): Promise<T> {
  for (;;) {
    signal?.throwIfAborted();
    try {
      return attempt();
    } catch (error) {
      if (!isBusy(error)) throw error;
    }
    await sleep(1);
  }
}

export class Connection {
  readonly file: SharedFile;
  #begun = false;

  constructor(
    readonly db: Database,
    readonly origin: Origin,
  ) {
    this.file = SharedFile.of(db);
  }

  /**
   * Waits for the write lock, calls `work` inside BEGIN IMMEDIATE, and rolls back unless it has called `commit`. The
   * signal ends only the wait.
   */
  write<T>(work: () => T | Promise<T>, signal?: AbortSignal): Promise<T> {
    return new Promise((resolve, reject) => {
      const giveUp = (): void => reject(signal?.reason);
      signal?.throwIfAborted();
      signal?.addEventListener('abort', giveUp);
      const inTurn = async (): Promise<T> => {
        try {
          // With no other promise callbacks pending, a transaction that awaits no I/O is over before other code runs.
          await nextTurn();
          for (signal?.throwIfAborted(); !this.#tryBegin(); signal?.throwIfAborted()) await sleep(1);
        } finally {
          signal?.removeEventListener('abort', giveUp);
        }
        try {
          return await work();
        } finally {
          this.rollBack();
        }
      };
      this.file.inTurn(inTurn).then(resolve, reject);
    });
  }

  /** A whole transaction with no await in it, which no other code can see open. */
  writeNow<T>(work: () => T, signal?: AbortSignal): Promise<T> {
    return this.write(() => {
      try {
        const result = work();
        this.commit();
        return result;
      } finally {
        this.rollBack();
      }
    }, signal);
  }

  commit(): void {
    prepared(this.db, 'commit').run();
    this.#begun = false;
  }

  /** Never touches a transaction that the lender began. */
  rollBack(): void {
    if (this.#begun && this.db.inTransaction) prepared(this.db, 'rollback').run();
    this.#begun = false;
  }

  /** Runs `attempt` so that it throws SQLITE_BUSY rather than wait. */
  withoutWaiting<T>(attempt: () => T): T {
    if (this.origin !== 'lent') return attempt();
    const timeout = this.db.pragma('busy_timeout', { simple: true });
    this.db.pragma('busy_timeout = 0');
    try {
      return attempt();
    } finally {
      this.db.pragma(`busy_timeout = ${timeout}`);
    }
  }

  close(): void {
    if (this.origin === 'file') this.db.close();
  }

  #tryBegin(): boolean {
    if (this.db.inTransaction) return false;
    try {
      this.withoutWaiting(() => prepared(this.db, 'begin immediate').run());
      this.#begun = true;
    } catch (error) {
      const lenderIsIterating = error instanceof TypeError && error.message.includes('busy executing a query');
      if (!isBusy(error) && !lenderIsIterating) throw error;
      this.file.noteContention();
    }
    return this.#begun;
  }
}
