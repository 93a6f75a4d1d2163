import { type Bus, PermanentError } from '@commitbus/core';
import { eventually, openBus } from '../../../test/support/buses';

interface Troubled {
  bus: Bus;
  /** The ids that the `stock` group has handled. */
  handled: string[];
  /** Makes its handler work from now on. */
  mend(): void;
}

/**
 * A running service with one of everything: the dead letter `m1`, which blocks `m2` on the key `order-42`; the handled
 * `m0`; `flaky`, which waits for a retry; the delayed `later`; `doubt`, in doubt; and `stuck`, whose topic has no group.
 */
export async function troubledBus(options: Parameters<typeof openBus>[0] = {}): Promise<Troubled> {
  const bus = await openBus(options);
  const handled: string[] = [];
  let broken = true;
  await bus.subscribe('orders', { group: 'stock', ordered: true, retry: { backoff: '1h' } }, ({ id, data }) => {
    const { fail } = data as { fail?: string };
    if (broken && id === 'flaky') throw new Error('The warehouse timed out');
    if (broken && fail) throw new PermanentError(fail);
    handled.push(id);
  });
  await bus.publishAll('orders', [
    { id: 'm0', key: 'order-42', data: {} },
    { id: 'm1', key: 'order-42', data: { fail: 'No such product' }, type: 'order.created', headers: { tenant: 'eu' } },
    { id: 'm2', key: 'order-42', data: {} },
    { id: 'flaky', key: 'order-7', data: {} },
    { id: 'later', data: {}, delay: '1d' },
  ]);
  await bus.publish('unheard', {}, { id: 'stuck' });
  const halves = await bus.halfMessages('orders', { check: () => 'unknown' });
  await halves.send({}, () => 'unknown', { id: 'doubt' });
  await halves.close();
  await eventually(() => bus.status()).toMatchObject({ dead: 1, parked: 2, backlog: 1, delayed: 1, inDoubt: 1 });
  const mend = (): void => {
    broken = false;
  };
  return { bus, handled, mend };
}
