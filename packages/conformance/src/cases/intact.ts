import { randomBytes } from 'node:crypto';
import { type Delivery, hasCode, limits, type PublishOptions } from '@commitbus/core';
import type { Check } from '../Case';
import { ensure, failureOf, refused, same, sameBytes, show } from '../harness/checks';
import type { Probe } from '../harness/Probe';
import { bytesTopic, numbered, QUICK_RETRY, range } from '../harness/samples';

const ODD_TEXTS = [
  'a:b',
  'back\\slash\\n\\c',
  'line\nbreak\r\n',
  ' outer spaces ',
  '\ttab',
  '订单 😀',
  `'"; drop table x; --`,
  '%_*#>{}$1?%41',
  '\u0001\u0002\u007f',
  '\ufeffmark',
  'null',
  '__proto__',
  '0',
  'x'.repeat(limits.fieldBytes),
  '订'.repeat(limits.fieldBytes / 3),
];

/** Each means something to some broker or client. */
const PROTOCOL_HEADERS =
  `destination content-length content-type Content-Type receipt ack transaction persistent expires
  priority message-id subscription redelivered reply-to correlation-id type timestamp selector transformation
  JMSXGroupID JMSXGroupSeq AMQ_SCHEDULED_DELAY CC BCC x-death x-delay x-delivery-count expiration KEYS TAGS DELAY
  UNIQ_KEY TRAN_MSG TIMER_DELIVER_MS __SHARDINGKEY constructor toString __proto__`.split(/\s+/);

async function arrivesAs(probe: Probe, sent: PublishOptions & { id: string }): Promise<void> {
  const { key, type, headers } = await probe.message(sent.id);
  same(`The key and type of ${show(sent.id)}`, [key, type], [sent.key, sent.type]);
  const [actual, expected] = [new Map(Object.entries(headers)), new Map(Object.entries(sent.headers ?? {}))];
  for (const name of new Set([...actual.keys(), ...expected.keys()])) {
    same(`Header ${show(name)} of ${show(sent.id)}`, actual.get(name), expected.get(name));
  }
}

export const intact: Check[] = [
  {
    name: 'JSON data arrives as it was, with its topic and time',
    async run(t) {
      const { bus, probe } = await t.listening();
      const values = [null, 0, false, '', 'text', [], {}, { deep: [{ n: -1.5e-7, text: '订单\u0000\u2028😀' }] }];
      const beforeMs = Date.now();
      const published = await bus.publishAll<unknown>(
        t.topic,
        values.map((data) => ({ data })),
      );
      const afterMs = Date.now();
      for (const [n, { id }] of published.entries()) {
        const message = await probe.message(id);
        same('The data and topic', [message.data, message.topic], [values[n], t.topic]);
        const atMs = message.publishedAt?.getTime() ?? 0;
        ensure(atMs >= beforeMs && atMs <= afterMs, `publishedAt is ${message.publishedAt?.toISOString()}`);
        await arrivesAs(probe, { id });
      }
    },
  },
  {
    name: 'binary bodies arrive byte for byte, the empty one included',
    async run(t) {
      const { bus, probe } = await t.listening();
      const bodies = [
        new Uint8Array(),
        Uint8Array.of(0),
        Uint8Array.from(range(256)),
        Buffer.from('\n\n\0\r\n'),
        Uint8Array.from(range(100)).subarray(10, 20),
      ];
      for (const [n, body] of bodies.entries()) await bus.publish(t.topic, body, { id: `m${n}` });
      for (const [n, body] of bodies.entries()) {
        const message = await probe.message(`m${n}`);
        sameBytes(`Body ${n}`, message.body, body);
        sameBytes(`Data ${n}`, message.data as Uint8Array, body);
      }
    },
  },
  {
    name: 'the largest messages arrive, and one byte more is refused',
    async run(t) {
      const { bus, probe } = await t.listening();
      const longest = (text: string): string => text.padEnd(limits.fieldBytes, text);
      const headers = { ' ': '\n'.repeat((limits.headerBytes - '{" ":""}'.length) / 2) };
      const messages = ['a', 'b', 'c'].map((id) => ({
        id: longest(id),
        key: longest('k'),
        type: longest('t'),
        headers,
        data: randomBytes(limits.bodyBytes),
      }));
      await bus.publishAll(t.topic, messages);
      const larger = (): Promise<unknown> => bus.publish(t.topic, new Uint8Array(limits.bodyBytes + 1));
      await refused('A larger body', larger, 'MESSAGE_TOO_LARGE');
      for (const sent of messages) {
        sameBytes('The body', (await probe.message(sent.id)).body, sent.data);
        await arrivesAs(probe, sent);
      }
    },
  },
  {
    name: 'odd ids, keys and types arrive unchanged',
    async run(t) {
      const { bus, probe } = await t.listening({ ordered: true });
      const messages = ODD_TEXTS.map((text) => ({ id: text, key: text, type: text, data: 1 }));
      await bus.publishAll(t.topic, messages);
      for (const sent of messages) await arrivesAs(probe, sent);
    },
  },
  {
    name: 'odd header names and values arrive unchanged',
    async run(t) {
      const { bus, probe } = await t.listening();
      const sets = [
        Object.fromEntries([...ODD_TEXTS, '', 'nul\0'].map((text, n) => [`h${n}`, text])),
        Object.fromEntries(ODD_TEXTS.map((text) => [text, 'v'])),
        { trace: 'lower', Trace: 'upper', 'a.b': 'dot', a_b: 'line', 'a-b': 'dash' },
        Object.fromEntries(numbered('h', limits.headerCount).map((name) => [name, name])),
        { long: 'v'.repeat(8000) },
      ];
      const messages = sets.map((headers, n) => ({ id: `m${n}`, headers, data: 1 }));
      await bus.publishAll(t.topic, messages);
      for (const sent of messages) await arrivesAs(probe, sent);
    },
  },
  {
    name: "headers named like a protocol's own arrive unchanged, and steer nothing",
    async run(t) {
      const { bus, probe } = await t.listening();
      const decoy = await t.listen(bus, { topic: t.name('decoy') });
      const messages = ['1', '86400000', 'false', decoy.topic].map((value) => ({
        id: value,
        headers: Object.fromEntries(PROTOCOL_HEADERS.map((name) => [name, value])),
        data: { value },
      }));
      await bus.publishAll(t.topic, messages);
      for (const sent of messages) {
        await arrivesAs(probe, sent);
        same('The data', (await probe.message(sent.id)).data, sent.data);
      }
      await decoy.receivesOnly([]);
    },
  },
  {
    name: 'text that may not fit arrives unchanged, or is refused with the cause',
    async run(t) {
      const { bus, probe } = await t.listening();
      const texts = ['', 'nul\0', 'lone\ud800', 'x'.repeat(limits.fieldBytes + 1)];
      const doubtful: PublishOptions[] = [
        ...texts.flatMap((text) => [{ id: text }, { key: text }, { type: text }, { headers: { [text]: text } }]),
        ...['ce_id', 'ce_partitionkey', 'cb_packed'].map((name) => ({ headers: { [name]: 'forged' } })),
        { headers: { large: 'v'.repeat(limits.headerBytes) } },
      ];
      const accepted = [];
      for (const [n, options] of doubtful.entries()) {
        const sent = { id: `m${n}`, ...options };
        const error = await failureOf(() => bus.publish(t.topic, 1, sent));
        if (error === undefined) accepted.push(sent);
        else ensure(hasCode(error, 'INVALID_OPTION', 'MESSAGE_TOO_LARGE'), `${show(options)} gave ${show(error)}`);
      }
      for (const sent of accepted) await arrivesAs(probe, sent);
      await probe.receivesOnly(accepted.map(({ id }) => id));
    },
  },
  {
    name: 'a huge JSON number and binary keep their bytes through retry, dead letter and replay',
    async run(t) {
      let mended = false;
      const raw = bytesTopic(t.topic);
      const { bus, probe: copies } = await t.listening({ topic: bytesTopic(t.name('dead')) });
      const options = { topic: raw, retry: QUICK_RETRY, deadLetterTopic: copies.topic };
      const probe = await t.listen(bus, options, () => ensure(mended, 'Not yet \0\ud800'));
      const messages = [Buffer.from('{ "n": 9007199254740993 }'), Uint8Array.from(range(256)), new Uint8Array()].map(
        (data, n) => ({ id: `m${n}`, key: ` 订\n${n}`, type: 'a:b', headers: { 'a: b': ' \\\0\n' }, data }),
      );
      await bus.publishAll(raw, messages);
      await t.until('a copy of each on the dead-letter topic', () => copies.ids.length === messages.length);
      for (const { key, data } of messages) {
        sameBytes('The copy', copies.handled.find((copy) => copy.key === key)?.body, data);
        for (const { message } of probe.calls) if (message.key === key) sameBytes('An attempt', message.body, data);
      }
      if (!t.hasStore) return;
      const dead = await t.deadLetters(bus, messages.length);
      mended = true;
      await bus.deadLetters.replay({});
      for (const sent of messages) {
        const letter = dead.find(({ id }) => id === sent.id);
        sameBytes('The dead letter', letter?.body, sent.data);
        same('Its key and headers', [letter?.key, { ...letter?.headers }], [sent.key, sent.headers]);
        sameBytes('The replay', (await probe.message(sent.id)).body, sent.data);
        await arrivesAs(probe, sent);
      }
    },
  },
  {
    name: 'on the wire the body is unwrapped, and the metadata has CloudEvents names',
    async run(t) {
      const [wire, group] = [{ name: t.topic }, { name: t.group, ordered: false }];
      const deliveries: Delivery[] = [];
      const raw = await t.rawBroker([group]);
      const deliver = (delivery: Delivery): void => void deliveries.push(delivery);
      await raw.consume({ topic: wire, group, startAt: 'earliest', window: 4, deliver, lost() {} });
      await (await t.bus()).publish(t.topic, { n: 1 }, { id: 'a', key: 'k', type: 'created', headers: { trace: 'x' } });
      await t.until('the delivery', () => deliveries.length > 0);
      const { body, headers } = deliveries[0] as Delivery;
      sameBytes('The body', body, Buffer.from('{"n":1}'));
      const { ce_id, ce_partitionkey, ce_type, ce_time = '', trace } = headers;
      same('The headers', [ce_id, ce_partitionkey, ce_type, trace], ['a', 'k', 'created', 'x']);
      ensure(!Number.isNaN(Date.parse(ce_time)), `ce_time is ${show(ce_time)}`);
    },
  },
];
