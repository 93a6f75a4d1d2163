import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import Database from 'better-sqlite3';
import { describe, expect, it } from 'vitest';
import { scratchFolder } from '../../../test/support/scratchFolder';
import { everyRow } from './everyRow';
import { hangingUp } from './hangingUp';

// The built command, as users get it: `npm test` builds first.
const BIN = fileURLToPath(new URL('../../../node_modules/.bin/commitbus', import.meta.url));
const folder = scratchFolder();

function start(...args) {
  const home = mkdtempSync(join(folder, 'run-'));
  const child = spawn(BIN, args, { cwd: home, env: { ...process.env, TMPDIR: home } });
  const output = { stdout: '', stderr: '' };
  for (const stream of ['stdout', 'stderr']) {
    child[stream].on('data', (text) => {
      output[stream] += text;
    });
  }
  return { child, output, ended: once(child, 'close').then(([code]) => ({ code, home, ...output })) };
}

const commitbus = (...args) => start(...args).ended;

describe('commitbus conformance', () => {
  it('prints JSON on stdout and progress on stderr, runs child processes, and removes its temporary store', async () => {
    const { code, stdout, stderr, home } = await commitbus(
      'conformance',
      'sqlite:b.db',
      '--json',
      '--only',
      'killed be',
    );
    expect(JSON.parse(stdout)).toMatchObject({
      broker: 'sqlite',
      store: 'sqlite',
      cases: [{ name: expect.stringMatching(/producer killed/), promise: 'atomic', status: 'passed', reason: null }],
      leftovers: [],
    });
    expect(stderr).toMatch(/\[1\/1\] passed +atomic: a producer killed/);
    expect(readdirSync(home).filter((name) => !name.startsWith('b.db'))).toEqual([]);
    expect(code).toBe(0);
  });

  it('says in its table why a case did not run, and does not count it as passed', async () => {
    const { code, stdout } = await commitbus('conformance', 'sqlite:b.db', '--store', 'none', '--only', 'being killed');
    expect(stdout).toMatch(/not run +what the broker confirmed survives.*\n +Needs control of the broker's process/);
    expect(stdout).toMatch(/not run +what the store committed survives.*\n +Needs a store\n/);
    expect(stdout).toMatch(/^all +0 +0 +[1-9]/m);
    expect(code).toBe(0);
  });

  it('leaves nothing of its own in a broker and a store that it was given', async () => {
    const args = ['sqlite:b.db', '--store=sqlite:s.db', '--json', '--only', 'receipt is outstanding'];
    const { stdout, home } = await commitbus('conformance', ...args);
    const { prefix, cases } = JSON.parse(stdout);
    expect(cases).toMatchObject([{ status: 'passed' }]);
    for (const file of ['b.db', 's.db']) expect(everyRow(join(home, file))).not.toMatch(RegExp(`${prefix}|receipts-`));
  });

  it('exits 1 when a case fails', async () => {
    const file = join(folder, 'lossy.db');
    const args = ['conformance', `sqlite:${file}`, '--store', 'none', '--only', 'on the wire'];
    expect((await commitbus(...args)).code).toBe(0);
    const db = new Database(file);
    const messages = db.prepare("select name from sqlite_master where type = 'table' and sql like '%body%'").pluck();
    for (const table of messages.all()) {
      db.exec(
        `create trigger refuse_${table} before insert on ${table} begin select raise(abort, 'disk trouble'); end`,
      );
    }
    db.close();
    const { code, stdout } = await commitbus(...args);
    expect(stdout).toMatch(/FAILED +on the wire.*\n.*disk trouble/);
    expect(code).toBe(1);
  });

  it('cleans up and reports when it is interrupted', async () => {
    const { child, output, ended } = start('conformance', 'sqlite:b.db', '--json', '--only', 'lease', '--lease', '1h');
    await expect.poll(() => output.stderr, { timeout: 30_000 }).toMatch(/under the prefix/);
    child.kill('SIGINT');
    const { code, stdout, home } = await ended;
    const { prefix, cases } = JSON.parse(stdout);
    expect(new Set(cases.map(({ status }) => status))).toEqual(new Set(['not-run']));
    expect(everyRow(join(home, 'b.db'))).not.toContain(prefix);
    expect(code).toBe(130);
  });

  it('fails at once on a server that hangs up, and shows no password', async () => {
    const address = `me:s3cr%40t@${await hangingUp()}`;
    const broker = await commitbus('conformance', `amqp://${address}`);
    const store = await commitbus('conformance', 'sqlite:b.db', '--store', `postgres://${address}/db`);
    expect(broker).toMatchObject({ code: 2, stdout: '', stderr: expect.stringContaining('BROKER_UNAVAILABLE') });
    expect(store).toMatchObject({ code: 2, stdout: '', stderr: expect.stringContaining('STORE_UNAVAILABLE') });
    expect(broker.stderr + store.stderr).not.toContain('s3cr');
  });
});
