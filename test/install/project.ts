import { execFile } from 'node:child_process';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { promisify } from 'node:util';

export const ROOT: string = resolve(import.meta.dirname, '../..');

// A user's shell has none of what npm and vitest set for the scripts that they run.
const USER_ENV = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => !/^(npm_|INIT_CWD|NODE_ENV|VITEST)/.test(name)),
);

export async function run(
  cwd: string,
  [command = '', ...args]: string[],
  env: NodeJS.ProcessEnv = {},
): Promise<string> {
  try {
    return (await promisify(execFile)(command, args, { cwd, env: { ...USER_ENV, ...env }, maxBuffer: 2 ** 26 })).stdout;
  } catch (error) {
    throw new Error(`${(error as Error).message}\n${(error as { stdout?: string }).stdout}`);
  }
}

/** An empty project outside the checkout. */
export function newProject(): { folder: string; remove(): void } {
  const folder = mkdtempSync(join(tmpdir(), 'commitbus-install-'));
  writeFileSync(join(folder, 'package.json'), '{ "private": true }');
  return { folder, remove: () => rmSync(folder, { recursive: true, force: true }) };
}

/** Runs the program as ESM and as CommonJS, and gives what each printed. `load(name)` imports a package. */
export async function runAsBothFormats(
  folder: string,
  program: string,
  env: NodeJS.ProcessEnv = {},
): Promise<string[]> {
  const outputs: string[] = [];
  for (const [extension, load] of [
    ['mjs', 'import'],
    ['cjs', 'require'],
  ]) {
    writeFileSync(join(folder, `main.${extension}`), `(async (load) => { ${program} })((name) => ${load}(name));`);
    outputs.push((await run(folder, [process.execPath, `main.${extension}`], env)).trim());
  }
  return outputs;
}
