import { setTimeout as sleep } from 'node:timers/promises';
import { openRawBroker } from '../raw';
import { type Contender, decode, encode } from './Contender';
import { inTransaction } from './inTransaction';

const BATCH_SIZE = 100;
const POLL_MS = 100;

/** The outbox and inbox that a careful team writes for itself, on PostgreSQL. */
export const handWritten: Contender = {
  async producer({ brokerUrl, name, database: { pool }, write }) {
    const broker = await openRawBroker(brokerUrl, name);
    await pool.query(`create table ${name}_outbox (seq bigserial primary key, id text, body bytea)`);
    const relayBatch = (): Promise<number> =>
      inTransaction(pool, async (client) => {
        const { rows } = await client.query(
          `select * from ${name}_outbox order by seq limit ${BATCH_SIZE} for update skip locked`,
        );
        await broker.publishMany(rows);
        await client.query(`delete from ${name}_outbox where seq = any($1)`, [rows.map(({ seq }) => seq)]);
        return rows.length;
      });
    void (async () => {
      for (;;) if ((await relayBatch()) < BATCH_SIZE) await sleep(POLL_MS);
    })();
    return (order) =>
      inTransaction(pool, async (client) => {
        await write(client, [order]);
        await client.query(`insert into ${name}_outbox (id, body) values ($1, $2)`, [order.id, encode(order).body]);
      });
  },
  async consumer({ brokerUrl, name, database: { pool }, write }) {
    const broker = await openRawBroker(brokerUrl, name);
    await pool.query(`create table ${name}_inbox (id text primary key)`);
    await broker.consume((message) =>
      inTransaction(pool, async (client) => {
        const { rowCount } = await client.query(`insert into ${name}_inbox values ($1) on conflict do nothing`, [
          message.id,
        ]);
        if (rowCount === 1) await write(client, [decode(message)]);
      }),
    );
  },
};
