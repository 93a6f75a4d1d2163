import { CommitbusError, Semaphore, withDeadline } from '@commitbus/core';
import { command, type Dialect, type QueryResult, rolledBack, type Statement } from '@commitbus/sql';
import { mysqlInTransaction } from './databases';
import { codeOf, committedEarly, endedByHand, transactionEnded } from './errors';
import type { Query } from './Orm';

/** Long enough to wait for a key that another transaction has locked. */
const REPLY_DEADLINE_MS = 30_000;
const ROLLBACK_DEADLINE_MS = 5000;
const PING = command('select 1');

/** The connection of one transaction. */
export interface Link {
  query: Query;
  /** Closes it at once, and fails what is running. Absent where the ORM hides its connections. */
  destroy?(reason: unknown): void;
}

/**
 * Runs the statements of one transaction, the user's and the store's, one at a time, and none once the transaction
 * is over: ended here, or by the server. So it knows the transaction's fate, which the ORM may not.
 */
export class Guard {
  readonly internal: boolean;
  state: 'working' | 'closing' | 'committing' | 'committed' | 'rolled back' = 'working';
  /** Why no more statements may run. */
  refusal: CommitbusError | undefined;
  /** The refusal, if it says why the transaction could not commit. */
  verdict: CommitbusError | undefined;
  /** The driver's own error for the COMMIT. */
  commitFailure: unknown;
  /** Why the connection is unusable, once it is. */
  lost: unknown;
  beforeUse: (() => void) | undefined;
  #afterEnd: Statement | undefined;
  readonly #dialect: Dialect;
  readonly #turns = new Semaphore(1);
  #link: Link | undefined;
  #lastFailure: unknown;

  constructor(dialect: Dialect, internal: boolean) {
    this.#dialect = dialect;
    this.internal = internal;
  }

  get attached(): boolean {
    return this.#link !== undefined;
  }

  /** Throws if the caller gave up while it waited for this connection. */
  attach(link: Link): void {
    this.assertOpen();
    this.#link = link;
  }

  assertOpen(): void {
    // A copy, since ORMs write into the errors that they meet.
    if (this.refusal) throw new CommitbusError(this.refusal.code, this.refusal.message, { cause: this.refusal.cause });
  }

  end(verdict?: CommitbusError): void {
    if (this.refusal) return;
    this.verdict = verdict;
    this.refusal = verdict ?? transactionEnded();
  }

  /** The server rolls back whatever was open. */
  cut(reason: unknown): void {
    this.end();
    this.lost ??= reason;
    if (this.state !== 'committed') this.#link?.destroy?.(reason);
  }

  /** A statement of the store's. */
  query(statement: Statement): Promise<QueryResult> {
    return this.#enqueue(() =>
      this.#send(statement).catch((error) => {
        // A caller who swallowed this could otherwise commit half of a publish.
        if (!this.internal && !this.#dialect.errorAborts) this.end(rolledBack(error));
        throw error;
      }),
    );
  }

  afterEnd(statement: Statement): void {
    this.#afterEnd = statement;
  }

  /** Puts the session's settings back as they were found, or else gives up the connection. */
  async resetSession(): Promise<void> {
    const statement = this.#afterEnd;
    this.#afterEnd = undefined;
    if (statement) await this.#send(statement).catch((error) => this.#link?.destroy?.(error));
  }

  /** A statement of the user's or the ORM's. */
  use<T>(send: () => Promise<T>): Promise<T> {
    if (!this.refusal) this.beforeUse?.();
    return this.#enqueue(send);
  }

  /** Makes sure that a COMMIT sent next can only commit or fail, and lets nothing else run. */
  seal(): Promise<void> {
    const byHand = this.state === 'working';
    return this.#enqueue(async () => {
      if (byHand) this.end(endedByHand());
      // After an error PostgreSQL answers COMMIT by rolling back, unless a savepoint has undone the error.
      if (this.#lastFailure && this.#dialect.errorAborts) {
        await this.#send(PING).catch((error) => {
          if (codeOf(error, this.#dialect) === 'ROLLED_BACK') this.end(rolledBack(this.#lastFailure));
          else this.cut(error);
        });
      }
      this.assertOpen();
      this.end();
      this.state = 'committing';
    });
  }

  async commit<T>(send: () => Promise<T>): Promise<T> {
    await this.seal();
    const result = await this.#within(REPLY_DEADLINE_MS, send()).catch((error) => {
      this.commitFailure = error;
      throw error;
    });
    this.state = 'committed';
    return result;
  }

  /** Waits for the statement that is running, and gives up the connection unless `send` then succeeds. */
  async rollback<T>(send: () => Promise<T>): Promise<T> {
    this.end(this.state === 'working' ? endedByHand() : undefined);
    try {
      const result = await this.#within(ROLLBACK_DEADLINE_MS, this.#turns.run(send));
      if (this.state !== 'committing') this.state = 'rolled back';
      return result;
    } catch (error) {
      this.cut(error);
      throw error;
    }
  }

  /** For an ORM that rolls back unseen: waits for the statement that is running, and notices a lost connection. */
  async drain(): Promise<void> {
    this.end();
    await this.#turns
      .run(() => this.#send(PING))
      .catch((error) => {
        if (codeOf(error, this.#dialect) === 'STORE_UNAVAILABLE') this.cut(error);
      });
  }

  #enqueue<T>(send: () => Promise<T>): Promise<T> {
    return this.#turns.run(async () => {
      this.assertOpen();
      try {
        return await send();
      } catch (error) {
        await this.#noteFailure(error);
        throw error;
      }
    });
  }

  /** MySQL undoes only the statement after most errors. After a deadlock it undoes all, and then autocommits. */
  async #noteFailure(error: unknown): Promise<void> {
    if (this.refusal || this.internal) return;
    if (this.#dialect.errorAborts) {
      if (!this.#lastFailure || codeOf(error, this.#dialect) !== 'ROLLED_BACK') this.#lastFailure = error;
      return;
    }
    try {
      if (await mysqlInTransaction((statement) => this.#send(statement))) return;
      // Any other way out, such as DDL that failed, may have committed.
      this.end(codeOf(error, this.#dialect) === 'TRANSACTION_CONFLICT' ? rolledBack(error) : committedEarly());
    } catch (fault) {
      this.cut(fault);
    }
  }

  #send(statement: Statement): Promise<QueryResult> {
    return this.#within(REPLY_DEADLINE_MS, (this.#link as Link).query(statement));
  }

  #within<T>(ms: number, reply: Promise<T>): Promise<T> {
    return withDeadline(reply, ms, () => {
      const silence = new CommitbusError('STORE_UNAVAILABLE', `The database gave no answer in ${ms} ms`);
      this.cut(silence);
      return silence;
    });
  }
}
