import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { eventually } from '../support/buses';
import { startFaultProxy } from './fault-proxy';

function record(socket) {
  const peer = { socket, received: '', closed: false };
  socket.on('data', (chunk) => (peer.received += chunk));
  socket.on('error', () => {});
  socket.on('close', () => (peer.closed = true));
  onTestFinished(() => void socket.destroy());
  return peer;
}

async function proxiedEcho() {
  const accepted = [];
  const server = createServer((socket) => {
    accepted.push(record(socket));
    socket.pipe(socket);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const { port } = server.address();
  const proxy = await startFaultProxy({
    name: 'redis',
    url: `redis://user:secret@127.0.0.1:${port}/2?a=b`,
    proxyRoute: { listenPort: 0, targetPort: port },
  });
  onTestFinished(async () => {
    await proxy.close();
    server.close();
  });
  const dial = async () => {
    const client = record(connect(Number(new URL(proxy.url).port), '127.0.0.1'));
    await once(client.socket, 'connect');
    return client;
  };
  const echo = async (client, text) => {
    const expected = client.received + text;
    client.socket.write(text);
    await eventually(() => client.received === expected).toBe(true);
    return client;
  };
  return { proxy, server, accepted, dial, echo };
}

test('changes only the port of the URL, and passes data and a close on', async () => {
  const { proxy, accepted, dial } = await proxiedEcho();
  expect(proxy.url).toMatch(/^redis:\/\/user:secret@127\.0\.0\.1:\d+\/2\?a=b$/);
  const client = await dial();
  const large = 'x'.repeat(8_000_000);
  client.socket.end(large);
  await eventually(() => client.closed && accepted[0].closed).toBe(true);
  expect(client.received.length).toBe(large.length);
});

test('cut closes both ends, and new connections work', async () => {
  const { proxy, accepted, dial, echo } = await proxiedEcho();
  const client = await echo(await dial(), 'a');
  proxy.cut();
  await eventually(() => client.closed && accepted[0].closed).toBe(true);
  await echo(await dial(), 'b');
});

test('black-holed connections carry nothing, not even a close, also after restore', async () => {
  const { proxy, accepted, dial, echo } = await proxiedEcho();
  const open = await echo(await dial(), 'a');
  const leaving = await echo(await dial(), 'a');
  const witness = await proxiedEcho();
  proxy.blackhole();
  const late = await dial();
  open.socket.write('lost');
  late.socket.write('lost');
  accepted[0].socket.write('lost');
  leaving.socket.destroy();
  // A later round trip on the same event loop shows that the proxy has seen all of the above.
  await witness.echo(await witness.dial(), 'sync');
  proxy.restore();
  open.socket.write('still lost');
  late.socket.write('still lost');
  await echo(await dial(), 'b');

  expect(accepted.map(({ received }) => received)).toEqual(['a', 'a', 'b']);
  expect([open.received, late.received]).toEqual(['a', '']);
  expect([open, late, ...accepted].filter(({ closed }) => closed)).toEqual([]);
});

test('cutBeforeReply delivers one request and withholds its reply', async () => {
  const { proxy, accepted, dial, echo } = await proxiedEcho();
  const client = await dial();
  proxy.cutBeforeReply();
  client.socket.write('request');
  await eventually(() => client.closed).toBe(true);
  expect([accepted[0].received, client.received]).toEqual(['request', '']);
  await echo(await dial(), 'next');
});

test('cutBeforeReply can wait for a certain request', async () => {
  const { proxy, accepted, dial, echo } = await proxiedEcho();
  proxy.cutBeforeReply('COMMIT');
  const client = await echo(await dial(), 'BEGIN;');
  client.socket.write('COMMIT;');
  await eventually(() => client.closed).toBe(true);
  expect([accepted[0].received, client.received]).toEqual(['BEGIN;COMMIT;', 'BEGIN;']);
});

test('delay holds each direction back', async () => {
  const { proxy, dial, echo } = await proxiedEcho();
  const client = await dial();
  proxy.delay(100);
  const start = performance.now();
  await echo(client, 'slow');
  expect(performance.now() - start).toBeGreaterThanOrEqual(200);
});

test('later traffic does not overtake delayed traffic', async () => {
  const { proxy, dial, echo } = await proxiedEcho();
  const client = await echo(await dial(), '0');
  proxy.delay(200);
  client.socket.write('1');
  await sleep(20);
  proxy.restore();
  client.socket.write('2');
  await eventually(() => client.received).toBe('012');
});

test('a client is cut off while the server is down', async () => {
  const { server, dial } = await proxiedEcho();
  server.close();
  const client = await dial();
  await eventually(() => client.closed).toBe(true);
});
