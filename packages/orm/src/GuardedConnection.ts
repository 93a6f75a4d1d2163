import { untilAborted } from '@commitbus/core';
import type { QueryResult, Statement } from '@commitbus/sql';
import type { DatabaseName } from './databases';
import { type Connection, DRIVERS, sendOn } from './drivers';
import { endingOf } from './endings';
import { committedEarly, unavailable } from './errors';
import type { Guard, Link } from './Guard';
import { override } from './override';

type Method = Connection['query'];
type Callback = (error: unknown, ...results: unknown[]) => void;

const MYSQL_STATUS_IN_TRANSACTION = 1;

/** A pooled connection for the length of one transaction, in which whatever an ORM sends on it passes the guard. */
export class GuardedConnection implements Link {
  readonly #connection: Connection;
  readonly #driver: (typeof DRIVERS)[DatabaseName];
  readonly #guard: Guard;
  readonly #query: Method;
  readonly #restorers: (() => void)[];
  /** mysql2 never calls back once it is destroyed. */
  readonly #destroyed = new AbortController();
  readonly #onError = (error: unknown): void => this.#guard.cut(error);
  #begun = false;

  constructor(connection: Connection, database: DatabaseName, guard: Guard) {
    guard.attach(this);
    this.#connection = connection;
    this.#driver = DRIVERS[database];
    this.#guard = guard;
    this.#query = connection.query;
    this.#restorers = this.#driver.methods.map((name) => {
      const method: Method = Reflect.get(connection, name);
      return override(connection, name, (...args: unknown[]) => this.#intercept(method, args));
    });
    connection.on('error', this.#onError);
  }

  query(statement: Statement): Promise<QueryResult> {
    return this.#whileAlive(() => this.#driver.run(sendOn(this.#connection, this.#query), statement));
  }

  destroy(reason: unknown): void {
    if (this.#destroyed.signal.aborted || this.#restorers.length === 0) return;
    this.#destroyed.abort(unavailable(reason));
    this.#driver.destroy(this.#connection);
  }

  /** A destroyed connection stays guarded, and keeps a listener for its last errors. */
  restore(): void {
    if (this.#destroyed.signal.aborted) return;
    for (const restore of this.#restorers.splice(0)) restore();
    this.#connection.off('error', this.#onError);
  }

  async #whileAlive<T>(send: () => Promise<T>): Promise<T> {
    this.#destroyed.signal.throwIfAborted();
    return untilAborted(send(), this.#destroyed.signal);
  }

  /** MySQL commits by itself at a statement such as CREATE TABLE or TRUNCATE. */
  #noteStatus(status: number | undefined): void {
    if (status === undefined) return;
    const open = (status & MYSQL_STATUS_IN_TRANSACTION) !== 0;
    if (this.#begun && !open) this.#guard.end(committedEarly());
    this.#begun = open;
  }

  #intercept(method: Method, args: unknown[]): unknown {
    const guard = this.#guard;
    const callback = typeof args.at(-1) === 'function' ? (args.pop() as Callback) : undefined;
    const config = Object(args[0]);
    // A cursor or a stream must be given back at once.
    if ('submit' in config || (!callback && this.#driver === DRIVERS.mysql)) {
      guard.assertOpen();
      return method.apply(this.#connection, callback ? [...args, callback] : args);
    }
    const send = (): Promise<unknown[]> =>
      this.#whileAlive(
        () =>
          new Promise((resolve, reject) => {
            const settle: Callback = (error, ...results) => {
              if (error) return reject(error);
              this.#noteStatus(Object(results[0]).serverStatus);
              resolve(results);
            };
            // pg writes the callback into the config that it is given.
            const [first, ...rest] = args;
            method.call(this.#connection, typeof first === 'string' ? first : { ...config }, ...rest, settle);
          }),
      );
    const text = String(config.text ?? config.sql ?? config);
    const sent = guard[endingOf(text, this.#begun) ?? 'use'](send);
    if (!callback) return sent.then(([result]) => result);
    sent.then((results) => callback(null, ...results), callback);
  }
}
