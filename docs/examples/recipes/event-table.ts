// An event table between two services: duplicates are dropped, and a failure is retried six times and then reported.
import assert from 'node:assert/strict';
import { createBus, topic } from '@commitbus/core';
import { sqlite } from '@commitbus/sqlite';
import { broker, named, until } from './setup';

const placed = topic<{ order: string; cents: number }>(named('orders'));
const failed = topic<{ order: string }>(named('failed-payments'));
const orders = await createBus({ broker, store: sqlite(':memory:') });
const payments = await createBus({ broker, store: sqlite(':memory:'), logger: false });
await orders.transaction(({ db }) => db.exec('create table orders (id text primary key)'));
await payments.transaction(({ db }) => db.exec('create table charges (id text, cents integer check (cents > 0))'));

const reports: string[] = [];
await orders.subscribe(failed, { group: 'orders' }, ({ data, headers }) => {
  reports.push(`${data.order} after ${headers['dead-letter-attempts']} attempts`);
});

// Seven attempts is the default; only the waits are shortened here.
await payments.subscribe(
  placed,
  { group: 'payments', retry: { backoff: '10ms' }, deadLetterTopic: failed },
  ({ data }, tx) => tx.db.prepare('insert into charges values (?, ?)').run(data.order, data.cents),
);

for (const event of [
  { order: 'A', cents: 500 },
  { order: 'B', cents: -1 },
]) {
  await orders.transaction(async (tx) => {
    tx.db.prepare('insert into orders values (?)').run(event.order);
    await tx.publish(placed, event, { id: event.order });
    await tx.publish(placed, event, { id: event.order }); // a duplicate
  });
}

const charges = (): Promise<unknown[]> =>
  payments.transaction(({ db }) => db.prepare('select id from charges').pluck().all());
await until(async () => reports.length > 0 && (await charges()).length > 0);
assert.deepEqual([await charges(), reports], [['A'], ['B after 7 attempts']]);
console.log('Charged once: A. Dead letter:', reports[0]);
await Promise.all([orders.close(), payments.close()]);
