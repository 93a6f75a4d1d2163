import type { Untyped } from '@commitbus/core';
import { balanceChanges, type Ledger } from './Ledger';

interface Sql {
  journalColumns: string;
  placeholder: string;
  addOnConflict(table: string): string;
  write(db: Untyped, text: string, values: string[]): unknown;
  /** Runs one statement on a new connection. */
  once(url: string, text: string): Promise<Record<string, unknown>[]>;
}

const standardUpsert = (table: string): string =>
  `on conflict (name) do update set balance = ${table}.balance + excluded.balance`;

export const SQL = {
  postgres: {
    journalColumns: 'seq bigserial primary key, posting text not null',
    placeholder: '$1',
    addOnConflict: standardUpsert,
    write: (db, text, values) => db.query(text, values),
    async once(url, text) {
      const client = new (await import('pg')).default.Client(url);
      // The query rejects as well.
      client.on('error', () => {});
      await client.connect();
      return (await client.query(text).finally(() => client.end())).rows;
    },
  },
  mysql: {
    journalColumns: 'seq bigint auto_increment primary key, posting mediumtext not null',
    placeholder: '?',
    addOnConflict: () => 'on duplicate key update balance = balance + values(balance)',
    write: (db, text, values) => db.query(text, values),
    async once(url, text) {
      const connection = await (await import('mysql2/promise')).createConnection(url);
      connection.on('error', () => {});
      return (await connection.query(text).finally(() => connection.end()))[0] as Record<string, unknown>[];
    },
  },
  sqlite: {
    journalColumns: 'seq integer primary key, posting text not null',
    placeholder: '?',
    addOnConflict: standardUpsert,
    write: (db, text, values) => db.prepare(text).run(...values),
    async once(url, text) {
      const db = new (await import('better-sqlite3')).default(url.slice('sqlite:'.length));
      try {
        const statement = db.prepare<[], Record<string, unknown>>(text);
        if (statement.reader) return statement.all();
        statement.run();
        return [];
      } finally {
        db.close();
      }
    },
  },
} satisfies Record<string, Sql>;

export function sqlLedger(service: string, sql: Sql): Ledger {
  const [balances, journal] = [`${service}_balances`, `${service}_journal`];
  return {
    async post(db, posting) {
      const rows = balanceChanges(posting).map(([name, change]) => `('${name}', ${change})`);
      await sql.write(db, `insert into ${balances} values ${rows.join()} ${sql.addOnConflict(balances)}`, []);
      await sql.write(db, `insert into ${journal} (posting) values (${sql.placeholder})`, [JSON.stringify(posting)]);
    },
    async create(url) {
      await sql.once(url, `create table ${balances} (name varchar(64) primary key, balance bigint not null)`);
      await sql.once(url, `create table ${journal} (${sql.journalColumns})`);
    },
    async balances(url) {
      const rows = await sql.once(url, `select name, balance from ${balances}`);
      return Object.fromEntries(rows.map(({ name, balance }) => [name, Number(balance)]));
    },
    async journal(url) {
      const rows = await sql.once(url, `select posting from ${journal} order by seq`);
      return rows.map(({ posting }) => JSON.parse(String(posting)));
    },
  };
}
