import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import Sqlite from 'better-sqlite3';
import { expect, test, vi } from 'vitest';
import { tempFolder } from '../support/tempFolder';
import { auditLine, expectBalanced, runShop, SHOP_TIMEOUT_MS } from './runShop';

vi.setConfig({ testTimeout: SHOP_TIMEOUT_MS });

const leftIn = (folder) => readdirSync(folder).filter((name) => name.startsWith('commitbus-shop-'));

test('balances its books on embedded SQLite, with plain output and no files left', async () => {
  const folder = tempFolder();
  const run = runShop({ TMPDIR: folder });
  await expectBalanced(run);
  expect(run.output()).toMatch(/^[\n -~]*$/);
  expect(leftIn(folder)).toEqual([]);
});

test('fails its audit when one charge is doubled, with everything in one file', async () => {
  const path = join(tempFolder(), 'shop.db');
  new Sqlite(path)
    .exec(`create table shop_ledger (order_id, kind, cents);
      create trigger twice after insert on shop_ledger when new.order_id like '%-2' and new.kind = 'charge'
      begin insert into shop_ledger values (new.order_id, new.kind, new.cents); end`)
    .close();
  const run = runShop({ BROKER_URL: `sqlite:${path}`, STORE_URL: `sqlite:${path}` });
  expect(await run.exitCode).toBe(1);
  expect([auditLine(run, 'lost'), auditLine(run, 'doubled')], run.output()).toEqual([0, 1]);
  expect(run.output()).toContain('DO NOT balance');
});

test.each([
  ['SIGINT', 130],
  ['SIGKILL', null],
])('leaves no service running after %s', async (signal, exitCode) => {
  const folder = tempFolder();
  const run = runShop({ TMPDIR: folder });
  await vi.waitFor(() => expect(run.output()).toContain('Services:'), { timeout: SHOP_TIMEOUT_MS });
  run.runner.kill(signal);
  expect(await run.exitCode).toBe(exitCode);
  if (signal === 'SIGINT') expect(leftIn(folder)).toEqual([]);
});

test.each([
  [{ STORE_URL: 'redis://store.invalid' }, 'SQL tables'],
  [{ STORE_URL: 'sqlite::memory:' }, 'STORE_URL is in memory'],
  [{ BROKER_URL: 'sqlite::memory:' }, 'BROKER_URL is in memory'],
  [{ BROKER_URL: 'nats://broker.invalid' }, "unknown scheme 'nats:'"],
])('refuses %o', async (env, cause) => {
  const run = runShop(env);
  expect(await run.exitCode).toBe(1);
  expect(run.output()).toContain(cause);
});
