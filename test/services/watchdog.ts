import { spawn } from 'node:child_process';
import { createRequire } from 'node:module';
import type { Socket } from 'node:net';
import { fileURLToPath } from 'node:url';

const TSX = createRequire(import.meta.url).resolve('tsx');
const REAPER = fileURLToPath(new URL('reaper.ts', import.meta.url));

/**
 * Destroys the instance in `folder` when this process ends, however it ends: a shell waits for the kernel to close
 * our end of its input. Returns a function that calls the watch off.
 */
export function destroyOnExit(folder: string): () => void {
  const script = 'read -r _ || exec "$@"';
  const shell = spawn('/bin/sh', ['-c', script, 'watchdog', process.execPath, '--import', TSX, REAPER, folder], {
    cwd: '/',
    env: {},
    stdio: ['pipe', 'ignore', 'ignore'],
    detached: true,
  });
  shell.unref();
  (shell.stdin as Socket).unref();
  return () => shell.kill('SIGKILL');
}
