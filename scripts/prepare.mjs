// Builds when another project installs this repository. npm also runs `prepare` for commands in the checkout itself.
import { execSync } from 'node:child_process';
import { isAbsolute, relative } from 'node:path';

const fromRoot = relative(process.cwd(), process.env.INIT_CWD ?? '');
const inCheckout = !fromRoot.startsWith('..') && !isAbsolute(fromRoot);

if (!inCheckout || process.env.npm_command === 'pack') {
  execSync('npm run setup', { stdio: ['ignore', process.stderr, process.stderr] });
}
