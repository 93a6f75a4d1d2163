import { fork } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { expect, onTestFinished, vi } from 'vitest';
import { openBus } from '../../../test/support/buses';
import { tempFolder } from '../../../test/support/tempFolder';

export const until = (check) => vi.waitFor(check, { timeout: 30_000, interval: 5 });
export const tempFile = (name = 'bus.db') => join(tempFolder(), name);

/** Has the default name, as the buses of child.ts do, and relays only if it is given a broker. */
export const startBus = (options) =>
  openBus({ name: undefined, broker: undefined, relay: 'broker' in options, ...options });

/** Runs one role of child.ts, and gives what it reports after it is ready. */
export async function startChild(role, ...args) {
  const child = fork(new URL('./child.ts', import.meta.url), [role, ...args], { execArgv: ['--import', 'tsx'] });
  const exited = once(child, 'exit');
  onTestFinished(async () => {
    child.kill('SIGKILL');
    await exited;
  });
  const reports = [];
  child.on('message', (report) => report !== 'ready' && reports.push(report));
  await Promise.race([once(child, 'message'), exited.then(() => Promise.reject(new Error(`${role} ended`)))]);
  return { child, reports, exited };
}

/** Holds a bus transaction open, with one row written to `t`, until `commit` or `rollBack`. */
export async function holdOpen(bus) {
  let controls: { finish(): void; fail(error: Error): void } | undefined;
  const done = bus.transaction(async (tx) => {
    tx.db.prepare("insert into t values ('held')").run();
    await tx.publish('orders', 'held');
    await new Promise<void>((finish, fail) => {
      controls = { finish, fail };
    });
  });
  await until(() => expect(controls).toBeDefined());
  return {
    async commit() {
      controls.finish();
      await done;
    },
    async rollBack() {
      controls.fail(new Error('undo'));
      await expect(done).rejects.toThrow('undo');
    },
  };
}
