import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll } from 'vitest';

/** Call it at the top of a test file. The folder is deleted after the file's last test. */
export function scratchFolder(): string {
  const folder = mkdtempSync(join(tmpdir(), 'commitbus-test-'));
  afterAll(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}
