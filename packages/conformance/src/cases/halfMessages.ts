import type { Bus, HalfMessageOptions, HalfMessages, Verdict } from '@commitbus/core';
import type { Check } from '../Case';
import { ensure, failureOf, refused, same } from '../harness/checks';
import type { Probe } from '../harness/Probe';
import type { Scene } from '../harness/Scene';
import { range } from '../harness/samples';
import type { Need } from '../needs';

type Holder = 'store' | 'broker';

async function prepare(
  t: Scene,
  holder: Holder,
  options: HalfMessageOptions<unknown>,
): Promise<{ bus: Bus; probe: Probe; half: HalfMessages<unknown> }> {
  const bus = await t.bus({ halfMessages: holder });
  const probe = await t.listen(bus);
  const half = await bus.halfMessages(t.topic, { backoff: 50, maxBackoff: 200, ...options });
  return { bus, probe, half };
}

async function settled(t: Scene, bus: Bus): Promise<void> {
  await t.until('every half message to be settled', async () => (await bus.status()).inDoubt === 0);
}

function heldBy(holder: Holder): Check[] {
  const needs: Need[] = holder === 'store' ? ['store'] : ['storeless', 'broker-half-messages'];
  const subject = `a half message in the ${holder}`;
  // A broker asks when its own timer fires.
  const schedule = holder === 'broker' ? 'early' : undefined;
  return [
    {
      name: `${subject} is hidden until its work commits, and never seen if that rolls back`,
      needs,
      async run(t) {
        const { probe, half } = await prepare(t, holder, { check: () => 'unknown', maxChecks: 1000 });
        same('The verdict', (await half.send(1, () => 'rollback', { id: 'undone' })).verdict, 'rollback');
        const [working, finish] = [t.gate(), t.gate()];
        const work = async (): Promise<Verdict> => {
          working.open();
          await finish.opened;
          return 'commit';
        };
        const sending = half.send({ n: 2 }, work, { id: 'kept', type: 'rebate', headers: { note: 'a: b' } });
        await Promise.race([sending, working.opened]);
        await probe.receivesOnly([]);
        finish.open();
        same('The result', await sending, { id: 'kept', verdict: 'commit' });
        await probe.receivesOnly(['kept']);
        const { data, type, headers } = await probe.message('kept');
        same('The message', [data, type, headers.note], [{ n: 2 }, 'rebate', 'a: b']);
      },
    },
    {
      name: `${subject} is settled by its check after an unknown or a throw`,
      needs,
      schedule,
      async run(t) {
        const answered = new Set<unknown>();
        const check = ({ data }: { data: unknown }): Verdict => {
          answered.add(data);
          return (data as number) % 3 === 0 ? 'commit' : 'rollback';
        };
        const { bus, probe, half } = await prepare(t, holder, { check });
        const reason = new Error('The work failed');
        for (const n of range(5)) await half.send(n, () => 'unknown', { id: `m${n}` });
        for (const n of [5, 6]) {
          const thrown = await failureOf(() => half.send(n, () => Promise.reject(reason), { id: `m${n}` }));
          same('What send threw', thrown, reason);
        }
        await t.until('a check of each message', () => answered.size === 7);
        await settled(t, bus);
        await probe.receivesOnly(['m0', 'm3', 'm6']);
      },
    },
    {
      name: `${subject} is delivered when its work outlasts every lease`,
      needs,
      schedule: 'early',
      async run(t) {
        let done = false;
        // A store knows that the sender lives, so a check there would be a fault. A broker may ask at any time.
        const check = (): Verdict => (done ? 'commit' : holder === 'store' ? 'rollback' : 'unknown');
        const { probe, half } = await prepare(t, holder, { check });
        const work = async (): Promise<Verdict> => {
          await t.outlastLeases();
          done = true;
          return 'commit';
        };
        await half.send(1, work, { id: 'slow' });
        await probe.receivesOnly(['slow']);
        ensure(!t.errors.some(({ code }) => code === 'BROKEN_CHECK'), 'The check was asked while the work ran');
      },
    },
    {
      name: `${subject} whose sender is killed is delivered if and only if its work committed`,
      needs: [...needs, 'processes'],
      schedule: 'early',
      async run(t) {
        let committed: string[] | undefined;
        const answered = new Set<string>();
        const check = ({ id }: { id: string }): Verdict => {
          if (!committed) return 'unknown';
          answered.add(id);
          return committed.includes(id) ? 'commit' : 'rollback';
        };
        const { bus, probe } = await prepare(t, holder, { check, maxChecks: 1000 });
        const sender = await t.worker('halfSend', { holder });
        await sender.exits();
        committed = sender.ids('accepted');
        await t.until('a check of both messages', () => answered.size === 2);
        await settled(t, bus);
        await probe.receivesOnly(['committed']);
      },
    },
  ];
}

export const halfMessages: Check[] = [
  ...heldBy('store'),
  {
    name: 'a half message whose check throws or hangs becomes a dead letter, which can be settled by hand',
    needs: ['store'],
    async run(t) {
      const hang = t.gate();
      const check = async ({ id }: { id: string }): Promise<Verdict> => {
        ensure(id === 'hangs', 'The check failed');
        await hang.opened;
        return 'unknown';
      };
      const { bus, probe, half } = await prepare(t, 'store', { check, maxChecks: 2, timeout: 100 });
      for (const id of ['throws', 'hangs']) await half.send(1, () => 'unknown', { id });
      await refused('Reusing a prepared id', () => half.send(1, () => 'commit', { id: 'hangs' }), 'DUPLICATE_ID');
      await t.deadLetters(bus, 2, { stage: 'prepared' });
      await probe.receivesOnly([]);
      same('Committing by hand', await bus.records.resolve(t.topic, 'throws', 'commit'), true);
      same('Rolling back by hand', await bus.records.resolve(t.topic, 'hangs', 'rollback'), true);
      same('Committing after the rollback', await bus.records.resolve(t.topic, 'hangs', 'commit'), false);
      await probe.receivesOnly(['throws']);
    },
  },
  ...heldBy('broker'),
];
