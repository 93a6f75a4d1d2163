// One way to run SQL on three drivers, so that STORE_URL alone picks the database. A real service calls its own driver.
import { pathOfUrl } from '@commitbus/sqlite';
import type { Database as SqliteClient } from 'better-sqlite3';
import type { Connection as MysqlClient } from 'mysql2/promise';
import type { ClientBase as PostgresClient } from 'pg';

type Client = SqliteClient | PostgresClient | MysqlClient;
type Value = string | number;
export type Row = Record<string, Value>;

interface Result {
  rows: Row[];
  changed: number;
}

export interface Database {
  sql(text: string, ...values: Value[]): Promise<Result>;
  close(): Promise<unknown>;
}

/** Runs a statement with `?` placeholders on a `tx.db`. */
export async function sql(db: Client, text: string, ...values: Value[]): Promise<Result> {
  if ('pragma' in db) {
    const statement = db.prepare<Value[], Row>(text);
    if (statement.reader) return { rows: statement.all(...values), changed: 0 };
    return { rows: [], changed: statement.run(...values).changes };
  }
  if ('execute' in db) {
    const [result] = await db.query(text, values);
    return Array.isArray(result) ? { rows: result as Row[], changed: 0 } : { rows: [], changed: result.affectedRows };
  }
  let position = 0;
  const numbered = text.replaceAll('?', () => `$${++position}`);
  const { rows, rowCount } = await db.query(numbered, values);
  return { rows, changed: rowCount ?? 0 };
}

/** A connection that does not go through commitbus. */
export async function openDatabase(url: string): Promise<Database> {
  const using = (db: Client, close: Database['close']): Database => ({ sql: (...args) => sql(db, ...args), close });
  if (/^sqlite:/i.test(url)) {
    const { default: Sqlite } = await import('better-sqlite3');
    const db = new Sqlite(pathOfUrl(url));
    return using(db, async () => db.close());
  }
  if (/^postgres/i.test(url)) {
    const { default: pg } = await import('pg');
    const db = new pg.Client(url);
    // The next query reports a lost connection.
    db.on('error', () => {});
    await db.connect();
    return using(db, () => db.end());
  }
  const { createConnection } = await import('mysql2/promise');
  const db = await createConnection(url);
  return using(db, () => db.end());
}
