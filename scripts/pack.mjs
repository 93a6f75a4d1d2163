// Packs every built package into packed/, or into the folder given.
import { execFileSync } from 'node:child_process';
import { cpSync, mkdirSync, rmSync } from 'node:fs';
import { resolve } from 'node:path';
import { workspaces } from './workspaces.mjs';

const destination = resolve(process.argv[2] ?? 'packed');
mkdirSync(destination, { recursive: true });
try {
  for (const { folder } of workspaces) cpSync('LICENSE', `${folder}/LICENSE`);
  const args = ['pack', '--workspaces', '--loglevel=warn', '--pack-destination', destination];
  execFileSync('npm', args, { stdio: 'inherit', shell: process.platform === 'win32' });
} finally {
  for (const { folder } of workspaces) rmSync(`${folder}/LICENSE`, { force: true });
}
