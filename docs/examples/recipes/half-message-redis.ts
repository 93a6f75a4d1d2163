// The local transaction is in Redis. If it fails, the consumer never acts.
import assert from 'node:assert/strict';
import { createBus, localWork, topic } from '@commitbus/core';
import { redis } from '@commitbus/redis';
import { broker, named, redisUrl, until } from './setup';

const signups = topic<{ user: string }>(named('signups'));
const bus = await createBus({ broker, store: redis(redisUrl), name: named('accounts') });
const accounts = await localWork(redis(redisUrl));

const welcomed: string[] = [];
await bus.subscribe(signups, { group: 'welcome' }, ({ data }) => welcomed.push(data.user));

const halves = await bus.halfMessages(signups, { check: accounts.check });
const signUp = (user: string): Promise<unknown> =>
  halves.send(
    { user },
    accounts.run((db) => {
      db.sadd(named('users'), user);
      if (user === 'user-2') throw new Error('the local transaction failed');
    }),
  );

await signUp('user-1');
await assert.rejects(signUp('user-2'), /local transaction failed/);
await until(async () => (await bus.status()).inDoubt === 0);
await signUp('user-3');

await until(() => welcomed.length >= 2);
assert.deepEqual(welcomed.sort(), ['user-1', 'user-3']);
console.log('Welcomed:', welcomed.join(', '));
await Promise.all([bus.close(), accounts.close()]);
