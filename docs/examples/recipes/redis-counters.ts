// Counters in Redis, changed in the same atomic step as the duplicate mark.
import assert from 'node:assert/strict';
import { createBus, topic } from '@commitbus/core';
import { redis } from '@commitbus/redis';
import { Redis } from 'ioredis';
import { broker, named, redisUrl, until } from './setup';

const sales = topic<{ product: string; units: number }>(named('sales'));
const client = new Redis(redisUrl);
const bus = await createBus({ broker, store: redis(client), name: named('counters') });

await bus.subscribe(sales, { group: 'counters', ordered: true }, ({ data }, tx) => {
  tx.db.hincrby(named('sold'), data.product, data.units);
});

const sale = (id: string, product: string, units: number) => ({ id, key: 'shop', data: { product, units } });
await bus.publishAll(sales, [sale('s1', 'tea', 2), sale('s2', 'tea', 3), sale('s1', 'tea', 2), sale('s3', 'jam', 1)]);

await until(async () => (await client.hexists(named('sold'), 'jam')) === 1);
const sold = await client.hgetall(named('sold'));
assert.deepEqual(sold, { tea: '5', jam: '1' });
console.log('Sold:', sold);
await bus.close();
client.disconnect();
