// Makes the repository itself the package `commitbus`: each built package becomes a subpath in dist/.
import { cpSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { workspaces } from './workspaces.mjs';

rmSync('dist', { recursive: true, force: true });
for (const { name, folder } of workspaces) cpSync(join(folder, 'dist'), join('dist', name), { recursive: true });
cpSync('packages/cli/bin/commitbus.js', 'dist/commitbus.js');
for (const file of readdirSync('dist', { recursive: true }).filter((path) => /\.c?[jt]s$/.test(path))) {
  const text = readFileSync(join('dist', file), 'utf8')
    .replace(/(?<=["'`])@commitbus\//g, 'commitbus/')
    .replace("'../dist/index.js'", "'commitbus/cli'");
  writeFileSync(join('dist', file), text);
}
