import type { Bus, Transaction, Untyped } from '@commitbus/core';
import { failureOf } from './checks';
import type { Scene } from './Scene';

type Work = (tx: Transaction<Untyped>) => Promise<unknown>;

/** Runs `work` in a transaction that then throws. */
export async function rollBack(bus: Bus, work: Work): Promise<void> {
  const reason = new Error('A rollback staged by the conformance suite');
  const thrown = await failureOf(() => bus.transaction((tx) => work(tx).then(() => Promise.reject(reason))));
  if (thrown !== reason) throw thrown ?? new Error('A transaction whose work threw resolved');
}

/** Runs `work` in a transaction that then stays open. Gives a function that commits it. */
export async function holdOpen(scene: Scene, bus: Bus, work: Work): Promise<() => Promise<void>> {
  const [worked, commit] = [scene.gate(), scene.gate()];
  const ended = bus.transaction(async (tx) => {
    await work(tx);
    worked.open();
    await commit.opened;
  });
  await Promise.race([ended, worked.opened]);
  return () => {
    commit.open();
    return ended;
  };
}
