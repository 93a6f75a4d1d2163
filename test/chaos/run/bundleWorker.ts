import { mkdirSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { build } from 'esbuild';
import { BUNDLING, bundleWithRelease, ROOT } from '../../upgrade/release';

/**
 * Writes a script for plain Node, which starts in a third of the time that it takes under tsx. It has the last release,
 * or finds the product as this process does: built or as source.
 */
export async function bundleWorker(folder: string, released: boolean): Promise<void> {
  const home = homeOf(folder, released);
  mkdirSync(home);
  const options = {
    entryPoints: [join(import.meta.dirname, '../worker/main.ts')],
    outdir: join(home, 'worker'),
    outExtension: { '.js': '.mjs' },
    splitting: true,
  };
  // The release has none of the features, and its workers never load them.
  if (released) return bundleWithRelease(home, { ...options, external: ['./features'] });
  symlinkSync(join(ROOT, 'node_modules'), join(home, 'node_modules'));
  await build({ ...BUNDLING, ...options, tsconfig: process.env.TSX_TSCONFIG_PATH ?? join(ROOT, 'tsconfig.json') });
}

export function workerScript(folder: string, released: boolean): string {
  return join(homeOf(folder, released), 'worker/main.mjs');
}

function homeOf(folder: string, released: boolean): string {
  return join(folder, released ? 'released' : 'today');
}
