import { chmodSync, mkdtempSync, readdirSync } from 'node:fs';
import { join } from 'node:path';

// Not TMPDIR: all processes must agree on the place, an unprivileged server must reach it, and fsync must hit a disk.
const ROOT = '/var/tmp';
const PREFIX = 'commitbus-service-';

export function createInstanceFolder(name: string): string {
  const folder = mkdtempSync(join(ROOT, `${PREFIX}${name}-`));
  // Other users may look for a port's marker, and list nothing.
  chmodSync(folder, 0o711);
  return folder;
}

/** The folders of all instances on this machine, whoever started them. */
export function instanceFolders(): string[] {
  return readdirSync(ROOT)
    .filter((entry) => entry.startsWith(PREFIX))
    .map((entry) => join(ROOT, entry));
}
