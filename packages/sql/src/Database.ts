import { CommitbusError, type StoreTransaction, stableHash } from '@commitbus/core';
import type { Dialect } from './Dialect';
import { Session, storeError } from './Session';
import type { QueryResult, SqlDriver } from './SqlDriver';
import { compile, raw, type Sql } from './sql';
import { TransactionWriter } from './TransactionWriter';

const DEADLINE_MS = 10_000;

/** A driver under one bus name. */
export class Database<Db = unknown> {
  readonly dialect: Dialect;
  readonly bus: string;
  /** Keeps this bus's locks apart from those of others. */
  readonly lockFamily: number;
  readonly now: Sql;
  readonly #driver: SqlDriver<Db, never>;

  constructor(driver: SqlDriver<Db, never>, bus: string) {
    this.#driver = driver;
    this.dialect = driver.dialect;
    this.bus = bus;
    this.lockFamily = stableHash(bus);
    this.now = raw(driver.dialect.now);
  }

  query(query: Sql, { byIndex = false, deadlineMs = DEADLINE_MS } = {}): Promise<QueryResult> {
    const statement = { ...compile(query, this.dialect), byIndex };
    return this.#bounded(deadlineMs, (signal) => this.#driver.query(statement, signal));
  }

  /** A short transaction with no user code in it. */
  internal<T>(work: (session: Session) => Promise<T>): Promise<T> {
    return this.#bounded(DEADLINE_MS, (signal) =>
      this.#driver.transaction(
        async (driverSession) => {
          const session = new Session(driverSession, this.dialect);
          const [, result] = await Promise.all([session.all([this.dialect.idleTimeout?.(DEADLINE_MS)]), work(session)]);
          return result;
        },
        { internal: true, signal },
      ),
    );
  }

  /** A transaction that user code takes part in. */
  transaction<T>(
    work: (transaction: StoreTransaction<Db>, session: Session) => Promise<T>,
    signal?: AbortSignal,
  ): Promise<T> {
    return this.#driver.transaction(
      async (driverSession) => {
        const session = new Session(driverSession, this.dialect);
        const writer = new TransactionWriter(this, session, driverSession);
        const result = await work(writer, session);
        await writer.finish();
        return result;
      },
      { internal: false, signal },
    );
  }

  async #bounded<T>(deadlineMs: number, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    const controller = new AbortController();
    const timer = setTimeout(() => {
      const message = `The ${this.dialect.name} store gave no answer in ${deadlineMs} ms`;
      controller.abort(new CommitbusError('STORE_UNAVAILABLE', message));
    }, deadlineMs);
    try {
      return await work(controller.signal);
    } catch (error) {
      throw storeError(error, this.dialect);
    } finally {
      clearTimeout(timer);
    }
  }
}
