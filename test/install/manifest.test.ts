import { expect, test } from 'vitest';
import { readManifest, workspaces } from '../../scripts/workspaces.mjs';

test('the all-in-one package has what its parts need', () => {
  const root = readManifest('.');
  const needed = workspaces
    .flatMap(({ manifest }) => Object.entries(manifest.dependencies ?? {}))
    .filter(([name]) => !name.startsWith('@commitbus/'));
  const peers = workspaces
    .flatMap(({ manifest }) => Object.keys(manifest.peerDependencies ?? {}))
    .filter((name) => !name.startsWith('@commitbus/'));
  expect(root.dependencies).toMatchObject(Object.fromEntries(needed));
  expect(Object.keys({ ...root.dependencies, ...root.peerDependencies }).sort()).toEqual(
    [...new Set([...needed.map(([name]) => name), ...peers])].sort(),
  );
});
