import type { ErrorCode } from '@commitbus/core';
import type { Sql } from './sql';

export interface ColumnTypes {
  /** A 64-bit primary key that rises by itself and never reuses a value. */
  serialKey: string;
  bigint: string;
  integer: string;
  /** Up to 255 bytes, compared as bytes. */
  name: string;
  text: string;
  bytes: string;
}

/** How one kind of database differs. Everything else is plain SQL, written once. */
export interface Dialect {
  readonly name: string;
  readonly types: ColumnTypes;
  /** The first is 1. */
  placeholder(position: number): string;
  /** The wall clock in whole epoch milliseconds, rounded down, and read anew for each statement. */
  readonly now: string;
  /** 32 random hexadecimal digits. */
  readonly randomId: string;
  /** `for update`, and `for update skip locked`; empty where transactions run one at a time. */
  readonly forUpdate: string;
  readonly forUpdateSkipLocked: string;
  /** A query that gives a row if the table exists, needing no DDL rights. */
  tableExists(table: string): Sql;
  /** Statements that run before and after a migration, on its connection, so that only one runs at a time. */
  readonly migrationLock: { acquire: string[]; release: string[] };
  /** DDL of its own for the first schema version. */
  readonly extraSchema: string[];
  /** `partial` is a condition that every query of this index repeats, for databases with partial indexes. */
  createIndex(name: string, table: string, columns: string, partial?: string): string;
  /** Makes an `insert` skip rows whose key exists, counting only those it wrote. It waits for an uncommitted one. */
  skipDuplicates(insert: Sql): Sql;
  /** A membership test, for lists of any length from 1. */
  oneOf(expression: string, values: readonly number[] | readonly string[]): Sql;
  /**
   * Takes these locks, in this order, until the transaction ends. Each is a 48-bit number. Absent where transactions
   * run one at a time. Locks of a `family` may be unlimited in number, and the family's own lock may stand in for them.
   */
  lock?(ids: number[], family?: number): Sql;
  /** A statement that fails outside a transaction. */
  readonly requireTransaction?: Sql;
  /** After a failed statement nothing else in the transaction takes effect, so several may be sent at once. */
  readonly errorAborts?: boolean;
  /**
   * For databases that keep deleted rows in their indexes. `list` is a query that gives, joined by commas, the open
   * transactions that have begun to write the outbox; `server` is text that changes with each start of the server.
   */
  readonly outboxWriters?: { list: string; server: string };
  /** Makes the server end this transaction if its client stays silent for longer. */
  idleTimeout?(ms: number): Sql;
  /** `STORE_UNAVAILABLE`, `AUTH_FAILED` or `TRANSACTION_CONFLICT`, for a client error that means one of them. */
  classify(error: unknown): ErrorCode | undefined;
}
