import { execFileSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { inspect } from 'node:util';
import { connect as connectRaw } from 'amqplib';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { type Service, startFaultProxy, startService } from '../../../test/services';
import { scratchFolder } from '../../../test/support/scratchFolder';
import { connect, consume, message, newTopic, ordered, plain, text, until } from './support';

const PASSWORD = 's3cret@:/?#%41é';
const VHOST = 'shop/%41';
const WATERMARK_MB = 200;
const TX_SELECT = (90 << 16) + 10;
let server: Service;
const folder = scratchFolder();
let host: string;
let tlsHost: string;

const file = (name: string) => join(folder, name);
const url = (user = 'admin', address = host, scheme = 'amqp') =>
  `${scheme}://${user}:${encodeURIComponent(PASSWORD)}@${address}/${encodeURIComponent(VHOST)}`;

function certificate(name: string, ...flags: string[]) {
  const key = ['-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-256', '-nodes', '-keyout', `${name}.key`];
  const args = ['req', '-x509', ...key, '-out', `${name}.pem`, '-subj', `/CN=${name}`, ...flags];
  execFileSync('openssl', args, { cwd: folder, stdio: 'pipe' });
}

beforeAll(async () => {
  certificate('ca');
  const signed = ['-CA', 'ca.pem', '-CAkey', 'ca.key', '-addext', 'basicConstraints=CA:FALSE'];
  certificate('server', ...signed, '-addext', 'subjectAltName=IP:127.0.0.1');
  certificate('client', ...signed);
  const configure = { admin: '.*', limited: '^$' };
  const definitions = {
    vhosts: [{ name: VHOST }],
    users: Object.keys(configure).map((name) => ({ name, password: PASSWORD, tags: '' })),
    permissions: Object.entries(configure).map(([user, configure]) => ({
      user,
      vhost: VHOST,
      configure,
      read: '.*',
      write: '.*',
    })),
  };
  writeFileSync(file('definitions.json'), JSON.stringify(definitions));
  server = await startService('rabbitmq', {
    settings: {
      load_definitions: file('definitions.json'),
      'ssl_options.cacertfile': file('ca.pem'),
      'ssl_options.certfile': file('server.pem'),
      'ssl_options.keyfile': file('server.key'),
      'ssl_options.verify': 'verify_peer',
      'ssl_options.fail_if_no_peer_cert': true,
      // Low and exact, so that one client can raise and clear the alarm.
      'vm_memory_high_watermark.absolute': `${WATERMARK_MB}MB`,
      vm_memory_calculation_strategy: 'erlang',
    },
  });
  host = `127.0.0.1:${server.ports.client}`;
  tlsHost = `127.0.0.1:${server.ports.tls}`;
});

afterAll(async () => {
  await server.dispose();
});

async function works(options) {
  const connection = await connect(options);
  const topic = newTopic();
  const { got } = await consume(connection, topic, plain);
  await connection.send([message(topic, 'hello')]);
  await until(() => expect(got.map(text)).toEqual(['hello']));
}

async function refused(options, code: string, words: string) {
  const error = await connect(options).catch((thrown) => thrown);
  expect(error).toMatchObject({ code, message: expect.stringContaining(words) });
  expect(inspect(error, { depth: null, showHidden: true })).not.toContain('s3cret');
}

test('an awkward password and virtual host work in a URL and as fields', async () => {
  await works(url());
  await works({ hosts: [host], username: 'admin', password: PASSWORD, vhost: VHOST });
});

test('a wrong password or virtual host is named, and no secret is shown', async () => {
  await refused({ url: url(), password: 's3cret but wrong' }, 'AUTH_FAILED', 'password');
  await refused({ url: url(), vhost: 'absent' }, 'AUTH_FAILED', "virtual host 'absent'");
});

test('a silent host is passed over', async () => {
  const proxy = await startFaultProxy(server);
  onTestFinished(() => proxy.close());
  proxy.blackhole();
  await works(url('admin', [new URL(proxy.url).host, host, host].join(',')));
});

test('TLS verifies both sides', async () => {
  const secure = url('admin', tlsHost, 'amqps');
  const [ca, cert, key] = ['ca.pem', 'client.pem', 'client.key'].map((name) => readFileSync(file(name)));
  await works(`${secure}?cacertfile=${file('ca.pem')}&certfile=${file('client.pem')}&keyfile=${file('client.key')}`);
  await works({ url: url('admin', tlsHost), tls: { ca, cert, key } });
  await refused({ url: secure, tls: { cert, key } }, 'AUTH_FAILED', 'certificate');
  await refused({ url: secure, tls: { ca } }, 'AUTH_FAILED', 'certificate');
  await refused({ url: secure, tls: { ca, cert, key, servername: 'other.test' } }, 'AUTH_FAILED', 'other.test');
  await refused(`${secure}?cacertfile=${file('absent.pem')}`, 'INVALID_OPTION', 'absent.pem');
});

test('an account that may create nothing works with provision: false, and hears what is missing', async () => {
  const [admin, limited] = [await connect(url()), await connect(url('limited'), false)];
  const topic = newTopic();
  const missing = (name: string) => ({ code: 'MISSING_RESOURCE', message: expect.stringContaining(name) });
  await expect((await connect(url('limited'))).provision(topic, [])).rejects.toMatchObject({
    code: 'AUTH_FAILED',
    message: expect.stringContaining('provision: false'),
  });
  await expect(limited.provision(topic, [])).rejects.toMatchObject(missing(`exchange '${topic.name}'`));
  await admin.provision(topic, []);
  await expect(limited.provision(topic, [plain])).rejects.toMatchObject(missing(`queue '${topic.name}:plain'`));
  await admin.provision(topic, [plain, ordered]);
  const groups = [await consume(limited, topic, plain), await consume(limited, topic, ordered)];
  const delayed = (body: string) => [message(topic, body, { delayMs: 1 })];
  expect(await limited.send(delayed('no'))).toMatchObject([missing(`${topic.name}::delay:0`)]);
  await admin.send(delayed('a'));
  await limited.send([...delayed('b'), message(topic, 'c')]);
  for (const { got } of groups) await until(() => expect(got.map(text).sort()).toEqual(['a', 'b', 'c']));
});

test('under a memory alarm sends wait, consuming goes on, and close returns', async () => {
  const [topic, other] = [newTopic(), newTopic()];
  const [waiting, closing] = [await connect(url()), await connect(url())];
  await waiting.provision(topic, [plain]);
  await closing.provision(other, [plain]);
  await waiting.send([message(topic, 'before')]);

  // The broker keeps an open transaction in memory, until its connection ends.
  const proxy = await startFaultProxy(server);
  onTestFinished(() => proxy.close());
  const target = { hostname: '127.0.0.1', port: Number(new URL(proxy.url).port), vhost: encodeURIComponent(VHOST) };
  const filler = await connectRaw({ ...target, username: 'admin', password: PASSWORD, heartbeat: 1 });
  let alarm = false;
  filler.on('error', () => {}).on('blocked', () => (alarm = true));
  const channel = await filler.createChannel();
  await channel.rpc(TX_SELECT, {}, TX_SELECT + 1);
  const megabyte = Buffer.alloc(1e6);
  for (let count = 0; count < WATERMARK_MB; count++) channel.publish('amq.fanout', '', megabyte);
  await until(() => {
    channel.publish('amq.fanout', '', Buffer.alloc(0));
    expect(alarm).toBe(true);
  });

  // The broker blocks a connection once it has published, and may still take that message.
  for (const connection of [waiting, closing]) {
    void connection.send([message(other, '')]);
    await until(() => expect(connection.warnings[0]?.message).toContain('low on memory'));
  }
  let settled = false;
  const sent = waiting.send([message(topic, 'during')]).finally(() => (settled = true));
  const abandoned = closing.send([message(other, '')]);
  const { got } = await consume(waiting, topic, plain);
  await until(() => expect(got.map(text)).toEqual(['before']));
  await closing.close();
  expect(await abandoned).toMatchObject([{ code: 'BROKER_UNAVAILABLE' }]);
  expect(settled).toBe(false);

  proxy.cut();
  expect(await sent).toEqual([undefined]);
  await until(() => expect(got.map(text)).toEqual(['before', 'during']));
  expect(waiting.lost).toEqual([]);
});
