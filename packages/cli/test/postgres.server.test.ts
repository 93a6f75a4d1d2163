import { expect, it, onTestFinished } from 'vitest';
import { startService } from '../../../test/services';
import { eventually } from '../../../test/support/buses';
import { troubledBus } from '../../dashboard/test/troubledBus';
import { invoke } from './invoke';

it('operates a PostgreSQL store, and names a setting that endangers it', async () => {
  const postgres = await startService('postgres', { settings: { fsync: 'off' } });
  onTestFinished(() => postgres.dispose());
  const env = { STORE_URL: postgres.url, COMMITBUS_NAME: 'shop' };
  const cli = (line) => invoke(line.split(' '), { env });
  expect((await cli('status')).stderr).toMatch(/SCHEMA_MISMATCH/);
  expect((await cli('migrate')).code).toBe(0);
  const { handled, mend } = await troubledBus({ store: postgres.url, name: 'shop' });
  expect((await cli('find order-42')).stdout).toMatch(/dead +orders +stock +m1/);
  mend();
  expect((await cli('dead replay m1')).code).toBe(0);
  await eventually(() => handled).toEqual(['m0', 'm1', 'm2']);
  expect(await cli('doctor')).toMatchObject({ code: 1, stdout: expect.stringMatching(/danger +store .*fsync/) });
});
