import { CommitbusError, settledWithin } from '@commitbus/core';
import { command, commitError, type QueryResult, rolledBack, type SqlSession, type Statement } from '@commitbus/sql';
import type pg from 'pg';
import type { BatchResult } from './Batch';
import type { Checkout } from './Checkout';
import { OpeningQuery } from './OpeningQuery';
import { postgresDialect } from './postgresDialect';

const ROLLBACK_DEADLINE_MS = 5000;
const COMMIT = command('commit');
const ROLLBACK = command('rollback');

/** One transaction. BEGIN travels with the first statement, and statements of the same tick travel together. */
export class PostgresTransaction implements SqlSession<pg.PoolClient> {
  readonly db: pg.PoolClient;
  readonly #checkout: Checkout;
  /** Emptied once sent. */
  #opening: Statement[];
  #opened = false;
  #ended = false;
  #queued: { statements: Statement[]; results: Promise<BatchResult[]>; send(): void } | undefined;
  #closing: Statement[] = [];
  #beforeUse: (() => void) | undefined;

  constructor(checkout: Checkout, opening: Statement[]) {
    this.#checkout = checkout;
    this.#opening = opening;
    this.db = new Proxy(checkout.client, { get: (_, name) => this.#member(name) });
  }

  query(statement: Statement): Promise<QueryResult> {
    this.#assertOpen();
    this.#queued ??= this.#startQueue();
    const index = this.#queued.statements.push(statement) - 1;
    return this.#queued.results.then((results) => results[index] as QueryResult);
  }

  beforeUse(hook: () => void): void {
    this.#beforeUse = hook;
  }

  atCommit(statements: Statement[]): void {
    this.#closing = statements;
  }

  /** Gives the results of the closing statements. */
  async commit(): Promise<QueryResult[]> {
    this.#assertOpen();
    this.#queued?.send();
    this.#ended = true;
    if (this.#checkout.lost) throw this.#checkout.lost;
    let results: BatchResult[];
    try {
      results = await this.#send([...this.#closing, COMMIT]);
    } catch (cause) {
      throw commitError(cause, postgresDialect);
    }
    if (results.at(-1)?.command !== 'COMMIT') throw rolledBack();
    return results;
  }

  async rollback(): Promise<void> {
    this.#queued?.send();
    this.#ended = true;
    if (this.#opening.length > 0 || this.#checkout.lost) return;
    const undone = this.#checkout.send([ROLLBACK]).catch((error) => this.#checkout.destroy(error));
    if (!(await settledWithin(undone, ROLLBACK_DEADLINE_MS))) {
      this.#checkout.destroy(new Error('The rollback got no answer'));
    }
  }

  /** What `tx.db` shows of the client. */
  #member(name: string | symbol): unknown {
    if (name === 'query') return (...args: unknown[]) => this.#userQuery(args);
    if (name === 'getTransactionStatus') return () => (this.#ended ? 'I' : this.#status());
    return name === 'release' || name === 'end' ? refuseRelease : Reflect.get(this.#checkout.client, name);
  }

  /** The client's own status is that of its last user until BEGIN has been sent and answered. */
  #status(): string | null {
    const client = this.#checkout.client as pg.PoolClient & { readyForQuery: boolean };
    this.#opened ||= this.#opening.length === 0 && client.readyForQuery;
    return this.#opened ? client.getTransactionStatus() : 'T';
  }

  #assertOpen(): void {
    if (this.#ended) throw new CommitbusError('TRANSACTION_ENDED', 'This transaction has ended');
    if (this.#status() === 'I') {
      const message = 'A COMMIT or ROLLBACK sent through tx.db ended the transaction; return or throw instead';
      throw new CommitbusError('TRANSACTION_ENDED', message);
    }
  }

  #startQueue(): { statements: Statement[]; results: Promise<BatchResult[]>; send(): void } {
    const statements: Statement[] = [];
    let send!: () => void;
    const results = new Promise<BatchResult[]>((resolve) => {
      send = () => {
        if (this.#queued?.statements !== statements) return;
        this.#queued = undefined;
        resolve(this.#send(statements));
      };
    });
    queueMicrotask(send);
    return { statements, results, send };
  }

  #send(statements: Statement[]): Promise<BatchResult[]> {
    const opening = this.#opening;
    if (opening.length === 0) return this.#checkout.send(statements);
    this.#opening = [];
    return this.#checkout.send([...opening, ...statements]).then((results) => {
      this.#opened = true;
      return results.slice(opening.length);
    });
  }

  #userQuery(args: unknown[]): unknown {
    try {
      this.#assertOpen();
    } catch (error) {
      if (typeof args.at(-1) === 'function' || 'submit' in Object(args[0])) throw error;
      return Promise.reject(error);
    }
    this.#beforeUse?.();
    this.#queued?.send();
    const { client } = this.#checkout;
    if (this.#opening.length > 0 && OpeningQuery.fits(args)) return this.#openWith(args);
    // Had BEGIN failed, what follows would commit by itself.
    if (this.#opening.length > 0) this.#send([]).catch((error) => this.#checkout.destroy(error));
    return Reflect.apply(client.query, client, args);
  }

  #openWith([config, values]: unknown[]): Promise<unknown> {
    this.#opening = [];
    return new Promise((resolve, reject) => {
      const settle = (error: unknown, result: unknown): void => {
        if (error) reject(error);
        else resolve(result);
      };
      // pg writes the values and the callback into the config that it is given.
      const copy = typeof config === 'string' ? config : { ...(config as object) };
      this.#checkout.client.query(new OpeningQuery(copy, values, settle));
    });
  }
}

function refuseRelease(): never {
  throw new CommitbusError('UNSUPPORTED', 'commitbus releases tx.db itself, when the transaction ends');
}
