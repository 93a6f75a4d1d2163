// Installs dependencies unless they match the lockfile. Plain JavaScript, since it runs before any tool exists.
import { execSync } from 'node:child_process';
import { statSync } from 'node:fs';

const changedAt = (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;

if (changedAt('node_modules/.package-lock.json') < changedAt('package-lock.json')) {
  // Progress goes to stderr: some commands print JSON or a URL on stdout.
  execSync('npm install --include=dev', { stdio: ['ignore', process.stderr, process.stderr] });
}
