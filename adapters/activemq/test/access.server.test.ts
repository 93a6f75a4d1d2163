import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join as joinPath } from 'node:path';
import { inspect } from 'node:util';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { type Service, startFaultProxy, startService } from '../../../test/services';
import { scratchFolder } from '../../../test/support/scratchFolder';
import { codes, connect, join, message, newTopic, plain } from './support';

const PASSWORD = 's3cret@:/?#%41é\\c';
const STORE_PASSWORD = 'changeit';
let server: Service;
const folder = scratchFolder();

const file = (name: string) => joinPath(folder, name);
const host = (port = 'client') => `127.0.0.1:${server.ports[port]}`;
const login = `shop:${encodeURIComponent(PASSWORD)}`;
const url = () => `stomp://${login}@${host()}`;

beforeAll(async () => {
  const run = (program: string, args: string) => execFileSync(program, args.split(' '), { cwd: folder, stdio: 'pipe' });
  // One self-signed certificate serves as authority, server and client.
  const newKey = '-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem';
  run('openssl', `req -x509 ${newKey} -out cert.pem -subj /CN=test -addext subjectAltName=IP:127.0.0.1`);
  run('openssl', `pkcs12 -export -in cert.pem -inkey key.pem -out store.p12 -passout pass:${STORE_PASSWORD}`);
  server = await startService('activemq', {
    settings: {
      'user.shop': PASSWORD.replace('\\', '\\\\'),
      forbidden: 'VirtualTopic.secret|Consumer.spy.*',
      schedulerSupport: false,
      'javax.net.ssl.keyStore': file('store.p12'),
      'javax.net.ssl.keyStorePassword': STORE_PASSWORD,
      'javax.net.ssl.trustStore': file('store.p12'),
      'javax.net.ssl.trustStorePassword': STORE_PASSWORD,
    },
  });
});

afterAll(async () => {
  await server.dispose();
});

async function expectRoundTrip(options: Parameters<typeof connect>[0]) {
  const [connection, topic] = [await connect(options), newTopic()];
  const member = await join(connection, topic);
  await connection.send([message(topic, 'hello')]);
  await member.has(['hello']);
}

test('an awkward password works in the URL and as a field', async () => {
  await expectRoundTrip(url());
  const connectHeaders = { 'client-id': 'shop' };
  await expectRoundTrip({ hosts: [host()], username: 'shop', password: PASSWORD, connectHeaders });
});

test.for([`${PASSWORD}x`, undefined])('a wrong or absent password is AUTH_FAILED, and not shown', async (password) => {
  const error = await connect({ hosts: [host()], username: password && 'shop', password }).catch((error) => error);
  expect(error.code).toBe('AUTH_FAILED');
  expect(inspect(error, { depth: null, showHidden: true })).not.toContain('s3cret');
});

test('TLS with a client certificate works from files and from fields', async () => {
  const files = `cacertfile=${file('cert.pem')}&certfile=${file('cert.pem')}&keyfile=${file('key.pem')}`;
  await expectRoundTrip(`stomp+ssl://${login}@${host('tls')}?${files}`);
  const [cert, key] = [readFileSync(file('cert.pem')), readFileSync(file('key.pem'))];
  await expectRoundTrip({ url: url(), hosts: [host('tls')], tls: { ca: cert, cert, key } });
});

test("an unknown server certificate is AUTH_FAILED, and the lack of the client's lets nobody in", async () => {
  const secure = `stomp+ssl://${login}@${host('tls')}`;
  await expect(connect(secure)).rejects.toMatchObject({ code: 'AUTH_FAILED' });
  await expect(connect(`${secure}?cacertfile=${file('cert.pem')}`)).rejects.toThrow(host('tls'));
});

test('a host that is down, or speaks OpenWire, is passed over', async () => {
  const proxy = await startFaultProxy(server);
  const down = new URL(proxy.url).host;
  await proxy.close();
  await expectRoundTrip(`stomp://${login}@${down},${host('openwire')},${host()}`);
});

test('a forbidden topic or group fails alone, and an atomic send with it fails whole', async () => {
  const [connection, topic, secret] = [await connect(url()), newTopic(), { name: 'secret' }];
  const member = await join(connection, topic);
  await connection.provision(secret, [plain]);
  const [first, denied, last] = await connection.send([message(topic, 'a'), message(secret, 'x'), message(topic, 'b')]);
  const refusal = (name: string) => ({ code: 'AUTH_FAILED', message: expect.stringContaining(name) });
  expect([first, denied, last]).toMatchObject([undefined, refusal('VirtualTopic.secret'), undefined]);
  const atomic = connection.sendAtomic([message(topic, 'never'), message(secret, 'x')]);
  await expect(atomic).rejects.toMatchObject(refusal('VirtualTopic.secret'));
  for (const _attempt of ['creates the queue', 'finds it']) {
    await expect(join(connection, topic, { name: 'spy', ordered: false })).rejects.toMatchObject(refusal('.spy.'));
  }
  await connection.send([message(topic, 'c')]);
  await member.has(['a', 'b', 'c']);
  expect(connection.losses).toEqual([]);
});

test('with the scheduler off a delayed message is refused, not delivered early', async () => {
  const [connection, topic] = [await connect(url()), newTopic()];
  const member = await join(connection, topic);
  const delayed = message(topic, 'early', { key: 'k', delayMs: 60_000 });
  const results = await codes(connection, delayed, message(topic, 'behind', { key: 'k' }), message(topic, 'free'));
  expect(results).toEqual(['UNSUPPORTED', 'PUBLISH_FAILED', 'sent']);
  await expect(connection.sendAtomic([delayed])).rejects.toMatchObject({ code: 'UNSUPPORTED' });
  await member.has(['free']);
  expect(await connection.diagnose()).toMatchObject([{ message: expect.stringContaining('schedulerSupport') }]);
});
