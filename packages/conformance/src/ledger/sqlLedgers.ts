import type { Untyped } from '@commitbus/core';
import type { Ledger } from './Ledger';

interface SqlAccess {
  serialKey: string;
  placeholder: string;
  run(db: Untyped, text: string, values: string[]): unknown;
  select(db: Untyped, text: string): Promise<{ entry: string }[]>;
  /** Default: `run`. */
  define?(db: Untyped, text: string): unknown;
}

function sqlLedger({
  serialKey,
  placeholder,
  run,
  select,
  define = (db, text) => run(db, text, []),
}: SqlAccess): Ledger {
  return {
    create: ({ name, transact }) =>
      transact((db) => define(db, `create table ${name} (seq ${serialKey}, entry varchar(255) not null)`)),
    append: (db, table, entry) => run(db, `insert into ${table} (entry) values (${placeholder})`, [entry]),
    async read({ name, transact }) {
      const rows = await transact((db) => select(db, `select entry from ${name} order by seq`));
      return rows.map(({ entry }) => entry);
    },
    drop: ({ name, transact }) => transact((db) => define(db, `drop table if exists ${name}`)),
    async undo(db, work) {
      await run(db, 'savepoint conformance', []);
      await work();
      await run(db, 'rollback to savepoint conformance', []);
    },
    handleOf: (db) => db,
  };
}

export const postgresLedger: Ledger = sqlLedger({
  serialKey: 'bigserial primary key',
  placeholder: '$1',
  run: (db, text, values) => db.query(text, values),
  select: async (db, text) => (await db.query(text)).rows,
});

export const mysqlLedger: Ledger = sqlLedger({
  serialKey: 'bigint auto_increment primary key',
  placeholder: '?',
  run: (db, text, values) => db.query(text, values),
  select: async (db, text) => (await db.query(text))[0],
  async define(db, text) {
    await db.query(text);
    // DDL ends a MySQL transaction, and the store checks that it has one to commit.
    await db.query('start transaction');
  },
});

export const sqliteLedger: Ledger = {
  ...sqlLedger({
    serialKey: 'integer primary key',
    placeholder: '?',
    run: (db, text, values) => db.prepare(text).run(...values),
    select: async (db, text) => db.prepare(text).all(),
  }),
  singleWriter: true,
};
