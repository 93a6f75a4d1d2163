import { type Bus, PermanentError } from '@commitbus/core';
import type { Check } from '../Case';
import { ensure, same } from '../harness/checks';
import type { Scene } from '../harness/Scene';
import { numbered } from '../harness/samples';
import { send } from '../harness/send';
import { withhold } from '../harness/withhold';

const CONFIRMED = { result: undefined };

async function outstanding(t: Scene, bus: Bus, count: number): Promise<void> {
  await t.until(`${count} receipts to be outstanding`, async () => {
    const { awaitingReceipt, backlog } = await bus.status();
    return awaitingReceipt === count && backlog === 0;
  });
}

export const receipts: Check[] = [
  {
    name: 'a receipt is outstanding until its group has handled the message or given it up',
    needs: ['store'],
    async run(t) {
      const late = t.name('late');
      const producer = await t.bus({ topics: { [t.topic]: { groups: [late] } } });
      const consumer = await t.bus({ name: t.name('consumer') });
      const probe = await t.listen(consumer);
      await send(producer, t.topic, 'a', { receipts: { groups: [t.group, late], within: '1h' } });
      await probe.receives(['a']);
      await outstanding(t, producer, 1);
      same(
        'Who owes a receipt',
        (await producer.records.list({ stage: 'receipt' })).map(({ group, id }) => [group, id]),
        [[late, 'a']],
      );
      await t.listen(consumer, { group: late }, () => Promise.reject(new PermanentError('Given up')));
      await outstanding(t, producer, 0);
    },
  },
  {
    name: 'with receipts, a message or a receipt that the broker confirms and loses is sent again',
    needs: ['ledger'],
    async run(t) {
      const book = await t.book();
      const losingFirst = (): ReturnType<typeof withhold> => {
        let sends = 0;
        return withhold(() => (sends++ === 0 ? CONFIRMED : undefined));
      };
      const producer = await t.bus({ intercept: losingFirst() });
      const consumer = await t.bus({ name: t.name('consumer'), intercept: losingFirst() });
      await t.listen(consumer, {}, book.writeId);
      await send(producer, t.topic, 'a', { receipts: { groups: [t.group], within: '1500ms' } });
      await book.reaches(['a']);
      await outstanding(t, producer, 0);
      await book.holdsOnly(['a']);
    },
  },
  {
    name: 'a message that never gets its receipt becomes a dead letter',
    needs: ['store'],
    async run(t) {
      const bus = await t.bus({ intercept: withhold(() => CONFIRMED) });
      await send(bus, t.topic, 'a', { receipts: { groups: [t.group], within: 1 } });
      const [dead] = await t.deadLetters(bus, 1, { stage: 'receipt' });
      same('The dead letter', [dead?.id, dead?.group], ['a', t.group]);
      ensure(dead?.error, 'The dead letter gives no reason');
    },
  },
  {
    name: 'with receipts, a broker that loses its disk loses no message',
    needs: ['ledger', 'broker-wipe'],
    async run(t) {
      const book = await t.book();
      const producer = await t.bus({ topics: { [t.topic]: { groups: [t.group] } } });
      const ids = numbered('m', 20);
      await send(producer, t.topic, ids, { receipts: { groups: [t.group], within: '5s' } });
      await outstanding(t, producer, ids.length);
      await t.outage();
      await t.listen(await t.bus({ name: t.name('consumer') }), {}, book.writeId);
      await book.reaches(ids);
      await outstanding(t, producer, 0);
      await book.holdsOnly(ids);
    },
  },
];
