import { debianProgram } from '../debian';
import { HOST } from '../ports';
import { directEndpoint, type Recipe, settingLines } from '../recipe';
import type { Settings } from '../types';

function spelledForRedis(value: Settings[string]): Settings[string] {
  if (typeof value === 'boolean') return value ? 'yes' : 'no';
  return value === '' ? '""' : value;
}

export const redis: Recipe = {
  async start(instance, options) {
    const server = await debianProgram('redis-server', 'redis-server');
    const port = await instance.port('client');
    const settings = Object.entries({
      bind: HOST,
      port,
      requirepass: instance.password,
      dir: instance.home,
      save: '',
      appendonly: true,
      appendfsync: 'always',
      'maxmemory-policy': 'noeviction',
      ...options.settings,
    }).map(([key, value]) => [key, spelledForRedis(value)]);
    const config = instance.write('redis.conf', settingLines(Object.fromEntries(settings), ' '));
    await instance.serve({ label: 'redis', argv: [server, config] }, { log: /Ready to accept connections/ });
    return directEndpoint(`redis://default:${instance.password}@${HOST}:${port}`);
  },
};
