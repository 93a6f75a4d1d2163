import type { QueryResult, Statement } from '@commitbus/sql';
import type { DatabaseName, DatabasePackage } from './databases';
import type { Guard } from './Guard';

export type Query = (statement: Statement) => Promise<QueryResult>;

/** What differs between ORMs. Errors that it hands on are the database driver's own, without the ORM's wrapping. */
export interface Orm<Db, Handle> {
  readonly database: DatabaseName;
  /** The size of its pool. */
  readonly connections: number;
  /** The guard sees the statements of nested transactions too. */
  readonly showsSavepoints: boolean;
  /** Runs `work` in a transaction, all of it through the guard. An internal one is READ COMMITTED and needs no `db`. */
  transaction(guard: Guard, work: (db?: Db) => Promise<void>, loaded: DatabasePackage): Promise<void>;
  /** Gives nothing for what is not an open transaction. The query throws `finished()` once it is no longer open. */
  join(handle: Handle): Query | undefined;
  /** Keeps the pool's errors from ending the process, until the function that it gives is called. */
  watchPool?(): () => void;
}
