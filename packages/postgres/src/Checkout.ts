import { CommitbusError, withDeadline } from '@commitbus/core';
import { awaitConnection, type Statement } from '@commitbus/sql';
import type pg from 'pg';
import { Batch, type BatchResult } from './Batch';
import { postgresDialect } from './postgresDialect';

/** Long enough to wait for a key that another transaction has locked. */
const REPLY_DEADLINE_MS = 30_000;

/** The statements prepared on each connection. `undefined` marks one that cannot keep any. */
const preparedOn = new WeakMap<pg.ClientBase, Set<string> | undefined>();

/** Something in this process, such as DISCARD ALL, has dropped them once, and so will again. */
let statementsGetDropped = false;

/** A kept plan is safe where there is only one plan, or where the planner is held to indexes. */
function mayPrepare({ text, byIndex }: Statement): boolean {
  return byIndex === true || (!text.includes(' where ') && /^(insert|select)/.test(text));
}

export function sendBatch(client: pg.ClientBase, statements: Statement[]): Promise<BatchResult[]> {
  const batch = new Batch(statements, statementsGetDropped ? undefined : preparedOn.get(client), mayPrepare);
  client.query(batch);
  return batch.done.catch((error: pg.DatabaseError) => {
    statementsGetDropped ||= error.code === '26000';
    throw error;
  });
}

/** One connection, taken from the pool for the store's use. */
export class Checkout {
  readonly client: pg.PoolClient;
  /** Why the connection is unusable, once it is. */
  lost: unknown;
  readonly #onError = (error: unknown): void => {
    this.lost ??= error;
  };

  private constructor(client: pg.PoolClient) {
    this.client = client;
    client.on('error', this.#onError);
  }

  static from(pool: pg.Pool, signal?: AbortSignal): Promise<Checkout> {
    // The callback form attaches our error listener before the socket can be read again.
    const connecting = new Promise<Checkout>((resolve, reject) => {
      pool.connect((error, client) => {
        if (!client) return reject(error);
        const checkout = new Checkout(client);
        resolve(preparedOn.has(client) ? checkout : checkout.#probe());
      });
    });
    return awaitConnection(connecting, postgresDialect, signal);
  }

  send(statements: Statement[]): Promise<BatchResult[]> {
    return withDeadline(sendBatch(this.client, statements), REPLY_DEADLINE_MS, () => {
      const silence = new CommitbusError('STORE_UNAVAILABLE', `PostgreSQL gave no answer in ${REPLY_DEADLINE_MS} ms`);
      this.destroy(silence);
      return silence;
    });
  }

  /** The server rolls back whatever was open. */
  destroy(reason: unknown): void {
    this.lost ??= reason;
    this.client.connection.stream.destroy();
  }

  release(): void {
    if (!this.lost) this.client.off('error', this.#onError);
    this.client.release(Boolean(this.lost));
  }

  /** A pooler such as PgBouncer invents the process id that it tells the client, and moves it between servers. */
  async #probe(): Promise<this> {
    try {
      const [result] = await this.send([{ text: 'select pg_backend_pid() as pid', values: [], returnsRows: true }]);
      const direct = Number(result?.rows[0]?.pid) === (this.client as { processID?: number }).processID;
      preparedOn.set(this.client, direct ? new Set() : undefined);
      return this;
    } catch (error) {
      this.destroy(error);
      this.release();
      throw error;
    }
  }
}
