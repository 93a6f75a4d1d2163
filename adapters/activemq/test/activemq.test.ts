import { activemq } from '@commitbus/activemq';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { destinationOf, queueOf, sourceOf } from '../src/names';

const name = fc.string({ unit: fc.constantFrom('a', 'A', '.', '-', 'VirtualTopic'), minLength: 1, maxLength: 4 });

test("each topic and group has its own queue, which the broker's patterns match to that topic alone", () => {
  const owners = new Map<string, string>();
  const property = fc.property(name, name, (topic, group) => {
    const queue = queueOf({ name: topic }, { name: group, ordered: false });
    expect(queue.split('.')).not.toContain('');
    expect(sourceOf(queue)).toBe(destinationOf({ name: topic }).name);
    expect(owners.get(queue) ?? `${topic} ${group}`).toBe(`${topic} ${group}`);
    owners.set(queue, `${topic} ${group}`);
  });
  fc.assert(property, { seed: 4, numRuns: 2000 });
});

test.for([
  ['/queue/a.b', 'queue', 'a.b'],
  ['topic://a.b', 'topic', 'a.b'],
  ['a.b', 'queue', 'a.b'],
  ['VirtualTopic.a', 'topic', 'VirtualTopic.a'],
])('the address %s is the %s %s', ([address, kind, name]) => {
  expect(destinationOf({ name: 't', address })).toEqual({ kind, name });
});

test.for(['', '/queue/', '/queue/a.>', 'a.*', 'a,b', 'a?x=1', '/temp-queue/a', 'a\nb'])(
  'the address %j is refused',
  (address) => expect(() => destinationOf({ name: 't', address })).toThrow(/must be \/queue\/name/),
);

test.for([
  ['tcp://localhost:61616', /STOMP port/],
  ['failover:(tcp://a:61616,tcp://b:61616)', /standbys/],
  ['stomp://localhost/orders', /no path/],
  ['stomp://localhost?heartbeat=10', /milliseconds/],
  ['stomp://localhost?cacertfile=ca.pem', /needs the scheme stomp\+ssl/],
  [{ url: 'stomp+ssl://localhost', tls: false }, /tls: false/],
  [{ connectHeaders: { passcode: 'x' } }, /'password'/],
  [{ clientOptions: { maxHeader: 1 } }, /maxHeaders/],
])('%j is refused', ([options, cause]) => {
  expect(() => activemq(options)).toThrow(cause);
});

test('headers that ActiveMQ would act on or change are left to be packed', () => {
  const { carriesHeader } = activemq('stomp://localhost');
  const names = 'destination expires priority persistent receipt type JMSXGroupID AMQ_SCHEDULED_DELAY a:b'.split(' ');
  expect(names.filter((name) => carriesHeader(name, '1'))).toEqual([]);
  expect([' a', 'a\0', '😀', ':'.repeat(6000)].filter((value) => carriesHeader('a', value))).toEqual([]);
  expect(carriesHeader('ce_id', '杭:\\ 州')).toBe(true);
});
