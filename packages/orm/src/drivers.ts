import type { EventEmitter } from 'node:events';
import { type QueryResult, type Statement, withHexLiterals } from '@commitbus/sql';
import type { DatabaseName } from './databases';

/** A `pg` client, or a `mysql2` connection of the callback kind. */
export interface Connection extends EventEmitter {
  query(...args: unknown[]): unknown;
}

interface PgClient extends Connection {
  connection: { stream: { destroy(): void } };
  end(): Promise<void>;
}

interface Mysql2Connection extends Connection {
  stream: { destroy(): void };
  destroy(): void;
}

type Send = (...args: unknown[]) => Promise<unknown>;

/** What differs between `pg` and `mysql2`. */
interface Driver {
  /** The methods that run SQL. */
  methods: string[];
  beginReadCommitted: string[];
  run(send: Send, statement: Statement): Promise<QueryResult>;
  destroy(connection: Connection): void;
}

export const DRIVERS: Record<DatabaseName, Driver> = {
  postgres: {
    methods: ['query'],
    beginReadCommitted: ['begin isolation level read committed'],
    async run(send, { text, values }) {
      const { rows, rowCount } = (await send(text, values)) as { rows: QueryResult['rows']; rowCount: number | null };
      return { rows, count: rowCount ?? 0 };
    },
    destroy(connection) {
      const client = connection as PgClient;
      // `end` marks it for the pool at once, but would wait for a silent server.
      client.end().catch(() => {});
      client.connection.stream.destroy();
    },
  },
  mysql: {
    methods: ['query', 'execute'],
    beginReadCommitted: ['set transaction isolation level read committed', 'begin'],
    async run(send, statement) {
      const sql = withHexLiterals(statement);
      const result = await send({ sql, rowsAsArray: false, nestTables: false, typeCast: true }).catch((error) => {
        // The statement in the error would hold whole messages.
        throw Object.assign(error, { sql: statement.text });
      });
      return Array.isArray(result)
        ? { rows: result, count: 0 }
        : { rows: [], count: (result as { affectedRows: number }).affectedRows };
    },
    destroy(connection) {
      (connection as Mysql2Connection).destroy();
      (connection as Mysql2Connection).stream.destroy();
    },
  },
};

/** Both drivers take a callback last. */
export function sendOn(connection: Connection, method: Connection['query'] = connection.query): Send {
  return (...args) =>
    new Promise((resolve, reject) => {
      method.call(connection, ...args, (error: unknown, result: unknown) => (error ? reject(error) : resolve(result)));
    });
}
