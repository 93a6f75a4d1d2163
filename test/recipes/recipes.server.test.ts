import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { afterAll, beforeAll, describe, test } from 'vitest';
import { startService } from '../services';

const RECIPES = [
  ['half-message-redis', 'Welcomed: user-1, user-3'],
  ['event-table', 'Dead letter: B after 7 attempts'],
  ['rebates', 'orders 0, 3, 6, 9'],
  ['second-check', 'booked once: invoice-1'],
  ['redis-counters', "tea: '5'"],
];

let redis;
beforeAll(async () => {
  redis = await startService('redis');
  return () => redis.dispose();
});

describe.each(['rabbitmq', 'activemq', 'kafka', 'rocketmq'])('on %s', (name) => {
  let broker;
  beforeAll(async () => {
    broker = await startService(name);
  });
  afterAll(() => broker.dispose());

  test.concurrent.for(RECIPES)('%s', { timeout: 150_000 }, async ([recipe, output], { expect }) => {
    const file = fileURLToPath(new URL(`../../docs/examples/recipes/${recipe}.ts`, import.meta.url));
    const env = { ...process.env, BROKER_URL: broker.url, REDIS_URL: redis.url, NO_COLOR: '1' };
    const { stdout } = await promisify(execFile)(process.execPath, ['--import', 'tsx', file], {
      env,
      timeout: 140_000,
    });
    expect(stdout).toContain(output);
  });
});
