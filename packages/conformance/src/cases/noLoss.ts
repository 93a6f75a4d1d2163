import type { Delivery } from '@commitbus/core';
import type { Check } from '../Case';
import { ensure, refused, same } from '../harness/checks';
import { receive } from '../harness/receive';
import { numbered } from '../harness/samples';
import { send } from '../harness/send';

export const noLoss: Check[] = [
  {
    name: 'every group gets every message',
    async run(t) {
      const { bus, probe } = await t.listening();
      const ordered = await t.listen(await t.bus(), { group: t.name('ordered'), ordered: true });
      const ids = [...numbered('m', 30), ...numbered('k:', 10)];
      await send(bus, t.topic, ids);
      await probe.receivesOnly(ids);
      await ordered.receivesOnly(ids);
    },
  },
  {
    name: 'the members of a group share its work',
    async run(t) {
      const [one, two] = await Promise.all([t.listening(), t.listening()]);
      const ids: string[] = [];
      const round = async (): Promise<string[]> => {
        const batch = numbered(`m${ids.length}-`, 40);
        ids.push(...batch);
        await send(one.bus, t.topic, batch);
        await receive(t, () => [...one.probe.ids, ...two.probe.ids], ids);
        return batch;
      };
      await t.until('both members to get work', async () => {
        await round();
        return one.probe.ids.length > 0 && two.probe.ids.length > 0;
      });
      // A rebalance may repeat a message, so one round with no repeat is the proof that these are not two groups.
      await t.until('a round in which no message goes to both members', async () =>
        (await round()).every((id) => one.probe.ids.includes(id) !== two.probe.ids.includes(id)),
      );
    },
  },
  {
    name: 'a group gets what was published while it was away, and not again what it had handled',
    async run(t) {
      const { bus, probe } = await t.listening();
      await send(bus, t.topic, 'before');
      await probe.receivesOnly(['before']);
      await probe.subscription.close();
      await send(bus, t.topic, numbered('away', 10));
      await (await t.listen(bus)).receivesOnly(numbered('away', 10));
    },
  },
  {
    name: 'a member that leaves hands back what it had not finished',
    async run(t) {
      const stuck = t.gate();
      const options = { ...t.blocking, concurrency: 1, retry: { backoff: 20 } };
      const { bus, probe } = await t.listening(options, async ({ signal }) => {
        signal.addEventListener('abort', stuck.open);
        await stuck.opened;
        throw new Error('Interrupted');
      });
      const ids = numbered('m', 10);
      await send(bus, t.topic, ids);
      await t.until('a handler to start', () => probe.calls.length > 0);
      await probe.subscription.close({ timeout: 100 });
      ensure(probe.calls[0]?.message.signal.aborted, "close() passed its deadline and left the handler's signal alone");
      await (await t.listen(bus, options)).receives(ids);
    },
  },
  {
    name: 'a declared group misses nothing before its first start',
    async run(t) {
      const { bus, ordered } = await t.declaring();
      await send(bus, t.topic, ['a', 'k:0']);
      await t.outboxEmpties(bus);
      await (await t.listen(bus)).receives(['a', 'k:0']);
      await (await t.listen(bus, ordered)).receives(['a', 'k:0']);
    },
  },
  {
    name: 'a message with no group yet waits for the first, visibly, and holds up no other topic',
    needs: ['store'],
    async run(t) {
      const { bus, probe: other } = await t.listening({ topic: t.name('other') });
      await send(bus, t.topic, ['k:0', 'k:1']);
      await send(bus, other.topic, 'k:0');
      await other.receives(['k:0']);
      await t.until('the broker to keep the messages, or the outbox to say why they wait', async () => {
        const waiting = await bus.records.list({ stage: 'outbox', state: 'waiting', topic: t.topic });
        return t.capabilities.keepsUnclaimed ? waiting.length === 0 : waiting.some(({ error }) => error);
      });
      await (await t.listen(bus)).receives(['k:0', 'k:1']);
    },
  },
  {
    name: 'with no store, a message with no group yet is kept or refused, unless its topic opts out',
    needs: ['storeless'],
    async run(t) {
      const optional = t.name('optional');
      const bus = await t.bus({ topics: { [optional]: { requireGroup: false } } });
      await bus.publish(optional, 1);
      const publish = (): Promise<unknown> => bus.publish(t.topic, 1, { id: 'early' });
      if (t.capabilities.keepsUnclaimed) await publish();
      else await refused('A publish with no group', publish, 'NO_GROUP');
      const probe = await t.listen(bus);
      await send(bus, t.topic, 'late');
      await probe.receivesOnly(t.capabilities.keepsUnclaimed ? ['early', 'late'] : ['late']);
    },
  },
  {
    name: 'a group that starts at the latest message gets all from then on, and none from before',
    async run(t) {
      const { bus, probe } = await t.listening();
      await send(bus, t.topic, 'old');
      await probe.receivesOnly(['old']);
      const late = await t.listen(bus, { group: t.name('late'), startAt: 'latest' });
      await send(bus, t.topic, numbered('new', 20));
      await late.receivesOnly(numbered('new', 20));
    },
  },
  {
    name: 'slow handlers run no more at once than their concurrency, and lose nothing',
    async run(t) {
      const release = t.gate();
      const { bus, probe: slow } = await t.listening({ ...t.blocking, concurrency: 2 }, () => release.opened);
      const quick = await t.listen(bus, { group: t.name('quick') });
      const ids = numbered('m', 40);
      await send(bus, t.topic, ids);
      await quick.receives(ids);
      await t.until('two handlers to run at once', () => slow.calls.length >= 2);
      same('Handlers running', slow.calls.length, 2);
      release.open();
      await slow.receives(ids);
    },
  },
  {
    name: 'the broker delivers a bounded number of messages ahead of their acks',
    needs: ['storeless'],
    async run(t) {
      const window = 8;
      const { bus, probe: witness } = await t.listening({ concurrency: 16 });
      const [topic, group] = [{ name: t.topic }, { name: t.name('slow'), ordered: false }];
      const deliveries: Delivery[] = [];
      let acking = false;
      const deliver = (delivery: Delivery): void => {
        deliveries.push(delivery);
        if (acking) delivery.ack();
      };
      const raw = await t.rawBroker([group]);
      await raw.consume({ topic, group, startAt: 'earliest', window, deliver, lost() {} });
      const ids = numbered('m', 400);
      await send(bus, t.topic, ids);
      await witness.receives(ids);
      await t.until('a first delivery', () => deliveries.length > 0);
      ensure(deliveries.length <= 8 * window, `${deliveries.length} unacked deliveries with a window of ${window}`);
      acking = true;
      for (const delivery of deliveries.toReversed()) delivery.ack();
      await receive(t, () => deliveries.map(({ headers }) => headers.ce_id as string), ids);
    },
  },
  {
    name: 'a bus with relay: false only writes, and relayOnce sends a bounded number',
    needs: ['store'],
    async run(t) {
      const listener = await t.bus({ name: t.name('listener') });
      const probe = await t.listen(listener);
      const writer = await t.writer();
      const ids = numbered('m', 25);
      await send(writer, t.topic, ids);
      await send(writer, t.topic, 'tomorrow', { delay: '1d' });
      const cron = await t.bus({ relay: false });
      await probe.receivesOnly([]);
      same('The backlog', (await writer.status()).backlog, 25);
      same('The first pass', await cron.relayOnce({ limit: 10 }), { sent: 10, failed: 0, more: true });
      await send(writer, t.topic, 'due', { delay: 1 });
      await t.sleep(50);
      same('The second pass', await cron.relayOnce(), { sent: 16, failed: 0, more: false });
      await probe.receivesOnly([...ids, 'due']);
    },
  },
];
