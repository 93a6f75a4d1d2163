import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { expect, onTestFinished } from 'vitest';

const ENTRY = fileURLToPath(new URL('../../docs/examples/shop/run.ts', import.meta.url));

export const SHOP_TIMEOUT_MS = 300_000;

interface ShopRun {
  runner: ChildProcess;
  output(): string;
  /** The services are counted in: they share the runner's output, which closes when the last of them has ended. */
  exitCode: Promise<number | null>;
}

export function runShop(env: Record<string, string> = {}): ShopRun {
  const runner = spawn(process.execPath, ['--import', 'tsx', ENTRY], {
    env: { ...process.env, BROKER_URL: '', STORE_URL: '', ...env },
  });
  let output = '';
  for (const stream of [runner.stdout, runner.stderr]) {
    stream.on('data', (chunk) => {
      output += chunk;
    });
  }
  const exitCode = once(runner, 'close').then(([code]) => code);
  onTestFinished(async () => {
    runner.kill('SIGTERM');
    await exitCode;
  });
  return { runner, output: () => output, exitCode };
}

export function auditLine(run: ShopRun, label: string): number {
  return Number(new RegExp(`^ {2}${label} +(\\d+)`, 'm').exec(run.output())?.[1]);
}

export async function expectBalanced(run: ShopRun): Promise<void> {
  expect(await run.exitCode, run.output()).toBe(0);
  expect(run.output()).toMatch(/SIGKILL[\s\S]*Restarted[\s\S]*The books balance/);
  expect(['orders', 'lost', 'doubled'].map((label) => auditLine(run, label))).toEqual([600, 0, 0]);
  expect(auditLine(run, 'paid') + auditLine(run, 'expired')).toBe(600);
  expect(auditLine(run, 'paid')).toBeGreaterThan(0);
  expect(auditLine(run, 'expired')).toBeGreaterThan(0);
}
