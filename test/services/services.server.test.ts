import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import pg from 'pg';
import { expect, onTestFinished, test, vi } from 'vitest';
import { tempFolder } from '../support/tempFolder';
import { createInstanceFolder, instanceFolders } from './folders';
import { startFaultProxy, startService } from './index';

const source = (file) => fileURLToPath(new URL(file, import.meta.url));
const REFUSED = { code: 'ECONNREFUSED' };

async function query(url, sql) {
  const client = new pg.Client(url);
  await client.connect();
  try {
    return (await client.query(sql)).rows;
  } finally {
    await client.end();
  }
}

const folderOf = (url) => instanceFolders().find((folder) => existsSync(join(folder, `port-${new URL(url).port}`)));

function commandLine() {
  const state = tempFolder();
  const services = async (...args) =>
    (await promisify(execFile)(process.execPath, ['--import', 'tsx', source('cli.ts'), '--state', state, ...args]))
      .stdout;
  onTestFinished(() => services('down'));
  return { state, services };
}

test('the command line starts, kills, restarts and deletes a server', async () => {
  const { state, services } = commandLine();
  const [first, second] = await Promise.all([services('up', 'postgres'), services('up', 'postgres')]);
  expect(second).toBe(first);
  const printed = await services('url', 'postgres');
  expect(printed).toMatch(/^postgres:\/\/\S+\n$/);
  const url = printed.trim();
  await query(url, 'create table kept as select 1 as n');
  expect(await query(url, 'show fsync')).toEqual([{ fsync: 'on' }]);
  await expect(query(url.replace(/:\w+@/, ':wrong@'), 'select')).rejects.toThrow('password authentication failed');

  await services('kill', 'postgres');
  await expect(query(url, 'select')).rejects.toMatchObject(REFUSED);
  expect(await services('up', 'postgres')).toBe(first);
  expect(await query(url, 'table kept')).toEqual([{ n: 1 }]);

  const folder = folderOf(url);
  expect(existsSync(folder)).toBe(true);
  await services('down', 'postgres');
  await expect(query(url, 'select')).rejects.toMatchObject(REFUSED);
  expect([existsSync(folder), readdirSync(state)]).toEqual([false, []]);
  await expect(services('url', 'postgres')).rejects.toThrow('postgres is not up');
  await expect(services('up', 'postgress')).rejects.toThrow('Unknown service "postgress"');
});

test('down with no names also deletes what up starts only on request', async () => {
  const { state, services } = commandLine();
  const folder = createInstanceFolder('kafka-cluster');
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  writeFileSync(join(state, 'kafka-cluster.json'), JSON.stringify({ folder, ready: false }));
  await services('down');
  expect([existsSync(folder), readdirSync(state)]).toEqual([false, []]);
});

test('a library instance goes when its owner is killed', async () => {
  const script = `const { startService } = await import(${JSON.stringify(source('index.ts'))});
    console.log((await startService('postgres', { proxied: true })).url);
    process.stdin.resume();`;
  const owner = spawn(process.execPath, ['--import', 'tsx', '--input-type=module', '--eval', script], {
    stdio: ['pipe', 'pipe', 'inherit'],
  });
  onTestFinished(() => void owner.kill());
  const url = String(await once(owner.stdout, 'data')).trim();
  const folder = folderOf(url);
  expect(existsSync(folder)).toBe(true);

  owner.kill('SIGKILL');
  await expect.poll(() => existsSync(folder), { timeout: 30_000 }).toBe(false);
  await expect(query(url, 'select')).rejects.toMatchObject(REFUSED);
});

test('a wiped server starts empty, with its settings', async () => {
  const service = await startService('postgres', { settings: { work_mem: '5MB' } });
  onTestFinished(service.dispose);
  await query(service.url, 'create table lost ()');
  await expect(service.wipe()).rejects.toThrow('Kill the server before wiping it');
  await service.kill();
  await service.wipe();
  await service.start();
  expect(await query(service.url, "select to_regclass('lost') as lost, current_setting('work_mem') as memory")).toEqual(
    [{ lost: null, memory: '5MB' }],
  );
});

test('a server that fails to start throws with its log', async () => {
  await expect(startService('postgres', { settings: { no_such_setting: 1 } })).rejects.toThrow(
    /before it was ready.*unrecognized configuration parameter "no_such_setting"/s,
  );
});

test('a server named by the environment is left alone', async () => {
  const own = await startService('postgres', { proxied: true });
  onTestFinished(own.dispose);
  vi.stubEnv('COMMITBUS_POSTGRES_URL', own.url);
  onTestFinished(() => void vi.unstubAllEnvs());

  const service = await startService('postgres');
  expect(service).toMatchObject({ external: true, url: own.url });
  await expect(service.kill()).rejects.toThrow('COMMITBUS_POSTGRES_URL');
  await expect(startFaultProxy(service)).rejects.toThrow('proxied: true');
  await service.dispose();
  expect(await query(own.url, 'select 1 as n')).toEqual([{ n: 1 }]);
});
