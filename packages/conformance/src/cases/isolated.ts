import { type Interception, limits, PermanentError } from '@commitbus/core';
import type { Check } from '../Case';
import { ensure, same } from '../harness/checks';
import { restartUntilDead } from '../harness/restartUntilDead';
import { keyedIds, numbered, QUICK_RETRY } from '../harness/samples';
import { send } from '../harness/send';

const LOOKALIKES = ['a.b', 'a_b', 'a-b', 'A.b', 'a.b.c', 'a..b.'];

export const isolated: Check[] = [
  {
    name: 'a failing message holds back only its own key, in its own group',
    async run(t) {
      const options = { ordered: true, retry: { backoff: '30m', maxBackoff: '30m' } };
      const { bus, probe } = await t.listening(options, ({ id }) => ensure(id !== 'bad:0', 'Broken'));
      const other = await t.listen(bus, { group: t.name('other') });
      // Enough keys that some share a partition or a queue with the failing one.
      const good = keyedIds(60, 1);
      await send(bus, t.topic, ['bad:0', 'bad:1', ...good]);
      await other.receives(['bad:0', 'bad:1', ...good]);
      await probe.receives(good);
      same('Attempts at the message behind the failing one', probe.attemptsAt('bad:1'), []);
    },
  },
  {
    name: 'retries and replays reach no other group',
    async run(t) {
      let mended = !t.hasStore;
      const { bus, probe } = await t.listening({ retry: QUICK_RETRY }, ({ attempt }) => {
        ensure(mended && attempt === 3, 'Not yet');
      });
      const other = await t.listen(bus, { group: t.name('other') });
      await send(bus, t.topic, 'a');
      if (t.hasStore) {
        await t.deadLetters(bus, 1);
        mended = true;
        await bus.deadLetters.replay({});
      }
      await probe.receives(['a']);
      await other.receivesOnly(['a']);
      // The inbox would hide a repeat from the handler, but not from the middleware.
      const seen = t.events.filter((event) => event.id === 'a' && 'group' in event && event.group === other.group);
      same(
        'What the other group saw',
        seen.map(({ kind }) => kind),
        ['handled'],
      );
    },
  },
  {
    name: 'a batch with one bad message loses only that one',
    needs: ['ledger'],
    async run(t) {
      const book = await t.book();
      const bus = await t.bus();
      await bus.subscribeBatch(t.topic, { group: t.group, retry: QUICK_RETRY }, async (messages, tx) => {
        for (const { id } of messages) await book.write(tx, id);
        if (messages.some(({ id }) => id === 'm17')) throw new PermanentError('Broken');
      });
      const ids = numbered('m', 40);
      await send(bus, t.topic, ids);
      await t.deadLetters(bus, 1);
      await book.holdsOnly(ids.filter((id) => id !== 'm17'));
      same(
        'The dead letters',
        (await bus.deadLetters.list()).map(({ id }) => id),
        ['m17'],
      );
    },
  },
  {
    name: 'a send that hangs holds up neither other keys nor commits',
    needs: ['store'],
    async run(t) {
      const release = t.gate();
      let hanging = false;
      const intercept: Interception = {
        async send(messages, next) {
          if (messages.some(({ id }) => id === 'stuck:0')) {
            hanging = true;
            await release.opened;
          }
          return next(messages);
        },
      };
      const bus = await t.bus({ intercept });
      const probe = await t.listen(bus);
      await send(bus, t.topic, 'stuck:0');
      await t.until('the send to hang', () => hanging);
      const others = keyedIds(40, 1);
      await bus.transaction((tx) => send(tx, t.topic, ['stuck:1', ...others]));
      await probe.receives(others);
      same('Attempts at the message behind the hanging one', probe.attemptsAt('stuck:1'), []);
      release.open();
      await probe.receives(['stuck:0', 'stuck:1']);
    },
  },
  {
    name: 'a message that kills its process becomes a dead letter, and its neighbours are handled',
    needs: ['ledger', 'processes'],
    schedule: 'early',
    async run(t) {
      const book = await t.book();
      const bus = await t.bus({ topics: { [t.topic]: { groups: [t.group] } } });
      await send(bus, t.topic, ['m0', 'm1', 'killer', 'm2', 'm3']);
      const options = { retry: { ...QUICK_RETRY, maxAttempts: 1 } };
      const dead = async (): Promise<string[]> => (await bus.deadLetters.list()).map(({ id }) => id);
      await restartUntilDead(
        t,
        () => t.worker('consume', { options, mishaps: { killer: 'die' } }),
        async () => (await dead()).length > 0,
      );
      await book.holdsOnly(numbered('m', 4));
      same('The dead letters', await dead(), ['killer']);
    },
  },
  {
    name: 'topics whose names differ only in case or punctuation stay apart',
    async run(t) {
      const bus = await t.bus();
      const probes = await Promise.all(LOOKALIKES.map((name) => t.listen(bus, { topic: t.name(name) })));
      for (const { topic } of probes) await send(bus, topic, topic);
      await Promise.all(probes.map((probe) => probe.receivesOnly([probe.topic])));
    },
  },
  {
    name: 'groups whose names differ only in case or punctuation stay apart',
    async run(t) {
      const bus = await t.bus();
      const probes = await Promise.all(LOOKALIKES.map((name) => t.listen(bus, { group: t.name(name) })));
      await send(bus, t.topic, numbered('m', 6));
      for (const probe of probes) await probe.receives(numbered('m', 6));
    },
  },
  {
    name: 'a topic and a group never run together into the name of another pair',
    async run(t) {
      const bus = await t.bus();
      const [a, b, c] = [t.name('a'), t.name('b'), t.name('c')];
      const pairs = ['.', '-', '_'].flatMap((mark) => [
        { topic: `${a}${mark}${b}`, group: c },
        { topic: a, group: `${b}${mark}${c}` },
      ]);
      const probes = await Promise.all(pairs.map((pair) => t.listen(bus, pair)));
      for (const topic of new Set(pairs.map((pair) => pair.topic))) await send(bus, topic, topic);
      await Promise.all(probes.map((probe) => probe.receivesOnly([probe.topic])));
    },
  },
  {
    name: 'names of the greatest length work, and stay apart by their last character',
    async run(t) {
      const longest = (last: string): string => t.name('').padEnd(limits.nameLength - 1, 'n.') + last;
      const bus = await t.bus({ name: longest('b') });
      const one = await t.listen(bus, { topic: longest('1'), group: longest('1'), ordered: true });
      const sibling = await t.listen(bus, { topic: longest('1'), group: longest('2') });
      const two = await t.listen(bus, { topic: longest('2'), group: longest('1') });
      await send(bus, one.topic, ['k:0', 'k:1']);
      await send(bus, two.topic, 'two');
      await Promise.all([one, sibling].map((probe) => probe.receivesOnly(['k:0', 'k:1'])));
      await two.receivesOnly(['two']);
    },
  },
  {
    name: 'a group with types gets only those, and takes nothing from another group',
    async run(t) {
      const { bus, probe } = await t.listening({ types: ['order.*', 'paid'] });
      const all = await t.listen(bus, { group: t.name('all') });
      const types = ['order.created', 'order.line.added', 'paid', 'orderXcreated', 'Paid', 'unpaid'];
      for (const type of types) await send(bus, t.topic, type, { type });
      await send(bus, t.topic, 'untyped');
      await all.receives([...types, 'untyped']);
      await probe.receivesOnly(types.slice(0, 3), { type: 'paid' });
    },
  },
  {
    name: 'buses of different names in one store see nothing of each other',
    needs: ['store'],
    async run(t) {
      const writer = await t.writer();
      await send(writer, t.topic, 'unsent');
      await send(writer, t.topic, 'delayed', { delay: '1h' });
      const neighbour = await t.bus({ name: t.name('BUS') });
      const probe = await t.listen(neighbour);
      same("The neighbour's records", await neighbour.records.count(), 0);
      same("The neighbour's cancel", await neighbour.cancel(t.topic, 'delayed'), false);
      await send(neighbour, t.topic, 'delayed');
      await probe.receivesOnly(['delayed']);
      const { backlog, delayed } = await writer.status();
      same('The backlog and the delayed messages', [backlog, delayed], [1, 1]);
    },
  },
];
