import { readdirSync, readFileSync } from 'node:fs';

export const readManifest = (folder) => JSON.parse(readFileSync(`${folder}/package.json`, 'utf8'));

export const workspaces = ['packages', 'adapters'].flatMap((parent) =>
  readdirSync(parent).map((name) => ({
    name,
    folder: `${parent}/${name}`,
    manifest: readManifest(`${parent}/${name}`),
  })),
);
