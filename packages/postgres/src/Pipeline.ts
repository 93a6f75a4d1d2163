import { command, isServerReport, type QueryResult, type Statement } from '@commitbus/sql';
import pg from 'pg';
import { Batch, type BatchResult } from './Batch';
import { OpeningQuery } from './OpeningQuery';

const BACKEND_PID = command('select pg_backend_pid() as pid');

/** The statements prepared on each connection. `undefined` marks one that cannot keep any. */
const preparedOn = new WeakMap<pg.ClientBase, Set<string> | undefined>();

/** Something in this process, such as DISCARD ALL, has dropped them once, and so will again. */
let statementsGetDropped = false;

/** A kept plan is safe where there is only one plan, or where the planner is held to indexes. */
function mayPrepare({ text, byIndex }: Statement): boolean {
  return byIndex === true || (!text.includes(' where ') && /^(insert|select)/.test(text));
}

/** Sends on one client in few round trips: the store's statements together, and BEGIN with whatever follows it. */
export class Pipeline {
  readonly #client: pg.ClientBase;
  /** Kept, since an ORM store goes on to put its guard in that place. */
  readonly #query: pg.ClientBase['query'];
  #opening: Statement[] = [];
  #abandon: (error: unknown) => void = () => {};

  /** Gives nothing for pg-native, or for a client of another copy of pg. */
  static on(client: unknown): Pipeline | undefined {
    return client instanceof pg.Client ? new Pipeline(client) : undefined;
  }

  constructor(client: pg.ClientBase) {
    this.#client = client;
    this.#query = client.query;
  }

  /**
   * Puts BEGIN, and any settings after it, ahead of what is sent next. If BEGIN fails, `abandon` must close the
   * connection, or what follows would commit by itself.
   */
  begin(opening: Statement[], abandon: (error: unknown) => void): void {
    this.#opening = opening;
    this.#abandon = abandon;
  }

  /** BEGIN has yet to be sent. */
  get waiting(): boolean {
    return this.#opening.length > 0;
  }

  /** Nothing is prepared on a client before its `probe`. */
  get probed(): boolean {
    return preparedOn.has(this.#client);
  }

  /** A pooler such as PgBouncer invents the process id that it tells the client, and moves it between servers. */
  async probe(ask: (statement: Statement) => Promise<QueryResult | undefined>): Promise<void> {
    const direct = Number((await ask(BACKEND_PID))?.rows[0]?.pid) === Object(this.#client).processID;
    preparedOn.set(this.#client, direct ? new Set() : undefined);
  }

  send(statements: Statement[]): Promise<BatchResult[]> {
    const opening = this.#opening;
    this.#opening = [];
    const prepared = statementsGetDropped ? undefined : preparedOn.get(this.#client);
    const batch = new Batch(opening.concat(statements), prepared, mayPrepare);
    this.#submit([batch]);
    return batch.done.then(
      (results) => results.slice(opening.length),
      (error: pg.DatabaseError) => {
        statementsGetDropped ||= error.code === '26000';
        if (opening.length > 0 && !batch.begun) this.#abandon(error);
        throw error;
      },
    );
  }

  /** The client's own `query`. */
  query(args: unknown[]): unknown {
    if (this.waiting && OpeningQuery.fits(args)) return this.#openWith(args);
    if (this.waiting) this.send([]).catch(this.#abandon);
    return this.#submit(args);
  }

  #openWith([config, values]: unknown[]): Promise<unknown> {
    this.#opening = [];
    return new Promise((resolve, reject) => {
      const settle = (error: unknown, result: unknown): void => {
        if (isServerReport(error) && !query.begun) this.#abandon(error);
        if (error) reject(error);
        else resolve(result);
      };
      // pg writes the values and the callback into the config that it is given.
      const copy = typeof config === 'string' ? config : { ...(config as object) };
      const query = new OpeningQuery(copy, values, settle);
      this.#submit([query]);
    });
  }

  #submit(args: unknown[]): unknown {
    return Reflect.apply(this.#query, this.#client, args);
  }
}
