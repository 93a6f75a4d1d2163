import { debianProgram } from '../debian';
import { HOST } from '../ports';
import { directEndpoint, type Recipe, settingLines } from '../recipe';

function quoted(urlPart: string): string {
  return `"${decodeURIComponent(urlPart).replaceAll('"', '""')}"`;
}

export const pgbouncer: Recipe = {
  unprivileged: true,
  async start(instance, options) {
    if (!options.upstream) throw new Error("pgbouncer needs its PostgreSQL: startService('pgbouncer', { upstream })");
    const server = await debianProgram('pgbouncer', 'pgbouncer');
    const port = await instance.port('client');
    const url = new URL(options.upstream.url);

    const databases = { '*': `host=${url.hostname} port=${url.port || 5432}` };
    const settings = {
      listen_addr: HOST,
      listen_port: port,
      unix_socket_dir: '',
      pool_mode: 'transaction',
      auth_type: 'scram-sha-256',
      auth_file: instance.write('users.txt', `${quoted(url.username)} ${quoted(url.password)}\n`),
      admin_users: decodeURIComponent(url.username),
      // By default it shuns a restarted PostgreSQL for 15 s.
      server_login_retry: 1,
      ...options.settings,
    };
    const config = `[databases]\n${settingLines(databases)}[pgbouncer]\n${settingLines(settings)}`;
    await instance.serve(
      { label: 'pgbouncer', argv: [server, instance.write('pgbouncer.ini', config)] },
      { log: /process up/, port },
    );
    url.host = `${HOST}:${port}`;
    return directEndpoint(url.href);
  },
};
