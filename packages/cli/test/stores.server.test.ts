import { expect, it, onTestFinished } from 'vitest';
import { startService } from '../../../test/services';
import { eventually } from '../../../test/support/buses';
import { troubledBus } from '../../dashboard/test/troubledBus';
import { invoke } from './invoke';

async function start(name, settings) {
  const service = await startService(name, { settings });
  onTestFinished(() => service.dispose());
  return service.url;
}

const cli = (line, url) => invoke(line.split(' '), { env: { STORE_URL: url } });

it.each(['postgres', 'redis'])('finds, replays and cancels on %s', async (name) => {
  const url = await start(name);
  expect((await cli('migrate', url)).code).toBe(0);
  const { bus, handled, mend } = await troubledBus({ store: url, name: 'shop' });
  expect((await cli('find order-42 --name shop', url)).stdout).toMatch(/dead +orders +stock +m1.*--name=shop/s);
  expect((await cli('status', url)).stderr).toMatch(/nothing under the name 'default'.*shop/);
  mend();
  for (const line of ['dead replay m1', 'delayed cancel later', 'half rollback doubt']) {
    expect(await cli(`${line} --name shop`, url)).toMatchObject({ code: 0, stderr: '' });
  }
  await eventually(() => handled).toEqual(['m0', 'm1', 'm2']);
  expect(await bus.status()).toMatchObject({ dead: 0, delayed: 0, inDoubt: 0 });
});

it('names a dangerous setting', async () => {
  const url = `${await start('redis', { appendonly: false })}?allowDataLoss=true`;
  expect((await cli('migrate', url)).code).toBe(0);
  expect(await cli('doctor', url)).toMatchObject({ code: 1, stdout: expect.stringMatching(/danger +store .*append/) });
});
