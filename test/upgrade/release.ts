import { execFileSync } from 'node:child_process';
import { symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { type BuildOptions, build } from 'esbuild';

/** The commit of the last release. */
const RELEASE = 'a30e4a5';

export const ROOT = join(import.meta.dirname, '../..');
export const BUNDLING: BuildOptions = { bundle: true, packages: 'external', platform: 'node', format: 'esm' };

/**
 * Writes these paths into `folder` as they were released, where they find today's third-party packages. One that only
 * the release needs, such as `uuid`, must stay a development dependency.
 */
export function extractRelease(folder: string, ...paths: string[]): void {
  let archive: Buffer;
  try {
    archive = execFileSync('git', ['archive', RELEASE, ...paths], { cwd: ROOT, maxBuffer: 2 ** 28, stdio: 'pipe' });
  } catch (cause) {
    const remedy = 'Run them in a git clone, after `git fetch --unshallow` if it is shallow';
    throw new Error(`The upgrade tests need the released commit ${RELEASE}. ${remedy}`, { cause });
  }
  execFileSync('tar', ['-x'], { cwd: folder, input: archive });
  symlinkSync(join(ROOT, 'node_modules'), join(folder, 'node_modules'));
  writeFileSync(join(folder, 'package.json'), '{ "type": "module" }');
}

/** Bundles a program with the released packages, into an empty `folder`. */
export async function bundleWithRelease(folder: string, options: BuildOptions): Promise<void> {
  extractRelease(folder, 'packages', 'adapters', 'tsconfig.json');
  const tsconfig = join(folder, 'tsconfig.json');
  const { metafile } = await build({ ...BUNDLING, ...options, absWorkingDir: folder, tsconfig, metafile: true });
  const imports = Object.values(metafile.outputs).flatMap((output) => output.imports.map(({ path }) => path));
  const stray = [...Object.keys(metafile.inputs), ...imports].find((path) =>
    /^@commitbus|.\/(packages|adapters)\//.test(path),
  );
  if (stray) throw new Error(`The released service would run today's ${stray}`);
}

/** Bundles a program in `service/`, and gives the script's path. */
export async function bundleReleasedService(folder: string, program = 'main'): Promise<string> {
  const outfile = join(folder, 'service.js');
  await bundleWithRelease(folder, { entryPoints: [join(import.meta.dirname, `service/${program}.ts`)], outfile });
  return outfile;
}
