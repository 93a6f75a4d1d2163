import { defineConfig } from 'tsup';

export default defineConfig({
  entry: ['src/index.ts'],
  format: ['esm', 'cjs'],
  target: 'node20',
  // Without `paths`, a package is checked against the built types of its neighbours, as users get them.
  dts: { compilerOptions: { paths: {} } },
  clean: true,
});
