import { spawn } from 'node:child_process';
import { once } from 'node:events';

/** Runs `action` while no other process holds the lock on `path`. The kernel frees it if this process dies. */
export async function withLock<T>(path: string, action: () => Promise<T>): Promise<T> {
  const holder = spawn('flock', [path, 'sh', '-c', 'echo locked; read -r _'], { stdio: ['pipe', 'pipe', 'inherit'] });
  const exit = once(holder, 'exit');
  try {
    const locked = await Promise.race([once(holder.stdout, 'data').then(() => true), exit.then(() => false)]);
    if (!locked) throw new Error(`Could not lock ${path}`);
    return await action();
  } finally {
    holder.stdin.destroy();
  }
}
