import { randomUUID } from 'node:crypto';
import { localWork } from '@commitbus/core';
import { beforeAll, describe, expect, test } from 'vitest';
import { startService } from '../services';
import { gate } from '../support/buses';

describe.each(['postgres', 'mysql', 'redis'])('the ready check on %s', (name) => {
  let local;
  const newMessage = () => ({ topic: 't', id: randomUUID() });

  beforeAll(async () => {
    const server = await startService(name);
    local = await localWork(server.url);
    return () => local.close().then(() => server.dispose());
  });

  test('says commit after the work, which then never runs again', async () => {
    const message = newMessage();
    let runs = 0;
    const work = local.run(() => runs++);
    expect([await work(message), await local.check(message), await work(message), runs]).toEqual([
      'commit',
      'commit',
      'commit',
      1,
    ]);
  });

  test('says rollback after work that failed, and keeps late work from running', async () => {
    const message = newMessage();
    await expect(local.run(() => Promise.reject(new Error('no')))(message)).rejects.toThrow('no');
    expect([await local.check(message), await local.check(message)]).toEqual(['rollback', 'rollback']);
    expect(await local.run(() => expect.unreachable())(message)).toBe('rollback');
  });

  test('waits for work that is under way', async () => {
    const message = newMessage();
    const [started, finish] = [gate(), gate()];
    const working = local.run(() => started.open() ?? finish.opened)(message);
    await started.opened;
    const checking = local.check(message);
    await local.check(newMessage());
    finish.open();
    expect(await Promise.all([working, checking])).toEqual(['commit', 'commit']);
  });

  test('agrees with the work whichever wins a race', async () => {
    for (let round = 0; round < 40; round++) {
      const message = newMessage();
      let ran = false;
      const rivals = [() => local.run(() => (ran = true))(message), () => local.check(message)];
      const verdicts = await Promise.all((round % 2 ? rivals : rivals.reverse()).map((rival) => rival()));
      expect(verdicts).toEqual(Array(2).fill(ran ? 'commit' : 'rollback'));
    }
  });
});
