// Ten rebate orders. Every third commits at once; the others answer 'unknown', and the check rolls them back.
import assert from 'node:assert/strict';
import { createBus, topic } from '@commitbus/core';
import { broker, named, until } from './setup';

const rebates = topic<{ order: number }>(named('rebates'));
const bus = await createBus({ broker, store: 'sqlite::memory:' });

const arrived: number[] = [];
await bus.subscribe(rebates, { group: 'rebates', ordered: true }, ({ data }) => arrived.push(data.order));

// A check may say 'rollback' only when the work can no longer commit. Here the work has ended by the time it is asked.
const paid = new Set<number>();
const halves = await bus.halfMessages(rebates, { check: ({ data }) => (paid.has(data.order) ? 'commit' : 'rollback') });

for (let order = 0; order < 10; order++) {
  const pay = (): 'commit' | 'unknown' => {
    if (order % 3 !== 0) return 'unknown';
    paid.add(order);
    return 'commit';
  };
  await halves.send({ order }, pay, { key: 'customer' });
}

await until(async () => {
  const { inDoubt, backlog } = await bus.status();
  return inDoubt + backlog === 0 && arrived.length >= paid.size;
});
assert.deepEqual(arrived, [0, 3, 6, 9]);
console.log('Rebates for orders', arrived.join(', '));
await bus.close();
