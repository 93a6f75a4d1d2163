import { symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { build } from 'esbuild';

const ROOT = join(import.meta.dirname, '../../..');

/**
 * Writes a script for plain Node, which starts in a third of the time that it takes under tsx. It finds the product as
 * this process does: built or as source.
 */
export async function bundleWorker(folder: string): Promise<void> {
  symlinkSync(join(ROOT, 'node_modules'), join(folder, 'node_modules'));
  await build({
    entryPoints: [join(import.meta.dirname, '../worker/main.ts')],
    tsconfig: process.env.TSX_TSCONFIG_PATH ?? join(ROOT, 'tsconfig.json'),
    outdir: join(folder, 'worker'),
    outExtension: { '.js': '.mjs' },
    bundle: true,
    splitting: true,
    packages: 'external',
    platform: 'node',
    format: 'esm',
  });
}

export function workerScript(folder: string): string {
  return join(folder, 'worker/main.mjs');
}
