import { spawnSync } from 'node:child_process';
import { resolve } from 'node:path';
import { parseArgs } from 'node:util';

const { values, positionals } = parseArgs({
  options: { servers: { type: 'boolean' }, 'full-matrix': { type: 'boolean' } },
  allowPositionals: true,
});
const env = {
  ...process.env,
  // The many child processes that tests start load the built packages.
  TSX_TSCONFIG_PATH: resolve('tsconfig.built.json'),
  ...(values['full-matrix'] && { COMMITBUS_FULL_MATRIX: '1' }),
};

function vitest(...args: string[]): number {
  return spawnSync('vitest', args, { stdio: 'inherit', env, shell: process.platform === 'win32' }).status ?? 1;
}

process.exitCode = vitest('run', ...(values.servers ? [] : ['--project=embedded']), ...positionals);
if (!values.servers) {
  console.log('These suites need real servers, and are left to `npm run test:all`:');
  vitest('list', '--project=!embedded', '--filesOnly');
}
