import { fileURLToPath } from 'node:url';

/** Stands in for the suite's own. Hundreds of workers that each loaded tsx would starve the tests of CPU. */
export function workerArguments(): string[] {
  return [fileURLToPath(new URL('../../packages/conformance/dist/worker.js', import.meta.url))];
}
