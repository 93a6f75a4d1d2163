import { setTimeout as sleep } from 'node:timers/promises';
import { createTestBus } from '@commitbus/testing';
import { expect, onTestFinished, test } from 'vitest';
import { collect, gate } from '../../../test/support/buses';

async function open(options = {}) {
  const bus = await createTestBus({ logger: false, ...options });
  onTestFinished(() => bus.close({ timeout: 0 }));
  return bus;
}

test('idle waits for a whole chain of handlers, and not for what is due later or has no group', async () => {
  const bus = await open();
  const seen = [];
  await bus.subscribe('chain', { group: 'g' }, async ({ data }, tx) => {
    await sleep(data % 3);
    seen.push(data);
    if (data < 30) await tx.publish('chain', data + 1, { delay: data % 10 === 0 ? 0 : undefined });
  });
  await bus.publishAll('chain', [{ data: 1 }, { data: 100, delay: '1h' }]);
  await bus.publish('unheard', 1);
  await bus.idle();
  expect(seen).toHaveLength(30);
});

test('fastForward brings on delays, retries and checks', async () => {
  const bus = await open();
  const seen = await collect(bus, 'out');
  await bus.subscribe('in', { group: 'g', retry: { backoff: '1h' } }, ({ attempt }, tx) =>
    attempt === 1 ? Promise.reject(new Error('once')) : tx.publish('out', 'retried'),
  );
  const halves = await bus.halfMessages('out', { check: () => sleep(20, 'commit'), backoff: '1h' });
  await halves.send('checked', () => 'unknown');
  await bus.publish('out', 'delayed', { delay: '30d' });
  await bus.publish('in', 1);
  await bus.idle();
  expect(seen).toEqual([]);
  expect(await bus.fastForward({ stage: 'delayed' })).toBe(1);
  expect(seen).toEqual(['delayed']);
  expect(await bus.fastForward()).toBe(2);
  expect(seen.toSorted()).toEqual(['checked', 'delayed', 'retried']);
});

test('deliverTwice doubles each delivery, and the inbox drops the second', async () => {
  const events = [];
  const bus = await open({ deliverTwice: true, middleware: [{ observe: ({ kind }) => events.push(kind) }] });
  const seen = await collect(bus, 't');
  await bus.publishAll('t', [
    { data: 1, key: 'k' },
    { data: 2, key: 'k' },
  ]);
  await bus.idle();
  expect(seen).toEqual([1, 2]);
  expect(events.filter((kind) => kind === 'duplicate')).toHaveLength(2);
});

test('idle says what keeps the bus busy', async () => {
  const bus = await open();
  const [started, release] = [gate(), gate()];
  await bus.subscribe('t', { group: 'stuck', transaction: false }, () => started.open() ?? release.opened);
  await bus.publish('t', 1);
  await started.opened;
  await expect(bus.idle({ timeout: 20 })).rejects.toMatchObject({
    code: 'NOT_IDLE',
    message: expect.stringContaining("'stuck'"),
  });
  release.open();
});

test('idle waits for the check of a half message that was replayed', async () => {
  const bus = await open();
  const seen = await collect(bus, 't');
  let verdict = 'unknown';
  const halves = await bus.halfMessages('t', { check: () => sleep(50, verdict), backoff: '1h', maxChecks: 1 });
  await halves.send('checked', () => 'unknown');
  await bus.fastForward();
  verdict = 'commit';
  expect(await bus.deadLetters.replay({})).toBe(1);
  await bus.idle();
  expect(seen).toEqual(['checked']);
});

test('idle does not wait for a check that has timed out', async () => {
  const bus = await open();
  const halves = await bus.halfMessages('t', { check: () => gate().opened, backoff: '1h', timeout: 20 });
  await halves.send(1, () => 'unknown');
  await bus.fastForward();
  expect(await bus.records.list()).toMatchObject([{ attempts: 1, error: expect.stringContaining('no answer') }]);
});

test('idle waits until the store has the outcome of a check', async () => {
  const bus = await open();
  const halves = await bus.halfMessages('t', { check: () => sleep(5, 'unknown'), backoff: '1h', maxChecks: 1 });
  for (let sent = 1; sent <= 30; sent++) {
    await halves.send(sent, () => 'unknown');
    await bus.fastForward();
    expect(await bus.deadLetters.list()).toHaveLength(sent);
  }
});
