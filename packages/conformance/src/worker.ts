// The entry of the suite's child processes. It sets no global error handler, so an escaped error ends it.
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { type Bus, createBus, interceptBroker, type Store } from '@commitbus/core';
import { loadParts } from './harness/loadParts';
import { report, type WorkerPlan } from './worker/protocol';
import { type ScriptName, type Stage, scripts } from './worker/scripts';

const EXIT_DEADLINE_MS = 20_000;

function failUnlessExited(): void {
  // Fires only if something else keeps the process alive.
  setTimeout(() => {
    console.error(`Still alive long after close(), held by: ${process.getActiveResourcesInfo().join(', ')}`);
    process.exit(1);
  }, EXIT_DEADLINE_MS).unref();
}

async function main(): Promise<void> {
  const input = createInterface({ input: process.stdin });
  const closing = new AbortController();
  const inputEnded = once(input, 'close').then(() => closing.abort());
  const plan: WorkerPlan = JSON.parse((await once(input, 'line'))[0]);
  const { broker, store, ledger } = await loadParts(plan);
  report('loaded');
  const recorded = interceptBroker(broker, {
    provisioning: (topic, groups) => report('provisioned', { provisioned: { topic, groups } }),
  });
  let opening: Promise<Bus> | undefined;
  const stage: Stage = {
    topic: plan.topic,
    group: plan.group,
    closing: closing.signal,
    open(options, intercept = {}) {
      opening = createBus({
        ...options,
        broker: interceptBroker(recorded, intercept),
        store: store as Store,
        name: plan.busName,
        logger: false,
        onError: () => report('failed'),
      }) as Promise<Bus>;
      return opening;
    },
    async write({ db }, entry) {
      if (!plan.table || !db) return;
      if (!ledger) throw new Error("A child process needs the store's ledger as an export of the target's plugin");
      await ledger.append(db, plan.table, entry);
    },
  };
  void scripts[plan.script as ScriptName](stage, plan.args as never);
  await inputEnded;
  failUnlessExited();
  const bus = await opening;
  // Twice at once, and once more afterwards.
  await Promise.all([bus?.close({ timeout: '1s' }), bus?.close({ timeout: '1s' })]);
  await bus?.close();
  report('closed');
}

void main();
