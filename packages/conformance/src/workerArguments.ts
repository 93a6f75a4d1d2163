import { createRequire } from 'node:module';
import { fileURLToPath, pathToFileURL } from 'node:url';

/** What Node needs to run the worker, which lies beside this file both as source and when built. */
export function workerArguments(): string[] {
  const beside = (file: string): string => fileURLToPath(new URL(file, import.meta.url));
  if (!import.meta.url.endsWith('.ts')) return [beside('worker.js')];
  const loader = pathToFileURL(createRequire(import.meta.url).resolve('tsx'));
  return ['--import', loader.href, beside('worker.ts')];
}
