import { defineConfig } from 'vitest/config';

const SERVER_TESTS = '**/*.server.test.ts';

export default defineConfig({
  resolve: { tsconfigPaths: true },
  test: {
    testTimeout: 60_000,
    hookTimeout: 180_000,
    projects: [
      {
        extends: true,
        test: { name: 'embedded', include: ['**/*.test.ts'], exclude: [SERVER_TESTS, '**/node_modules/**'] },
      },
      { extends: true, test: { name: 'servers', include: [SERVER_TESTS] } },
    ],
  },
});
