import { type Comparison, type Measure, quantile } from '../comparison';
import type { ContenderName } from '../contenders';
import { orderToStock } from '../workloads/orderToStock';
import { inPublisher } from '../workloads/publishing';
import { drainRate, publishRate, shared, shopRate } from './measures';

const OUTBOX_ROWS = 100_000;

const p99 =
  (contender: ContenderName): Measure =>
  async (parts) =>
    quantile((await orderToStock(contender, parts, { count: 500, warmUp: 3000, perSecond: 100 })).latenciesMs, 0.99);

/** Its replication listener now and then stops short of the last message, and that run is void. */
const bestOfPeer: Measure = async (parts) =>
  Math.max(
    await shopRate('peerReplication', {}, 1000)(parts).catch(() => 0),
    await shopRate('peerPolling', {}, 1000)(parts),
  );

const idle = shared((parts) => inPublisher((child) => child.call('idle', parts)));
const endToEnd = { ours: shopRate('commitbus'), baseline: shopRate('unsafe') };

/** `count` keeps a run of the raw client to a few seconds. */
function ofBroker(broker: NonNullable<Comparison['broker']>, concurrentTarget: number, count: number): Comparison[] {
  return [
    { name: `End to end on ${broker}, against unsafe`, broker, target: broker === 'rabbitmq' ? 1 : 0.9, ...endToEnd },
    {
      name: `Draining 100,000 rows to ${broker}, against the raw client's best`,
      broker,
      target: 0.8,
      ours: drainRate(OUTBOX_ROWS),
      baseline: publishRate('raw', 'batches', count * 2),
      maxRounds: broker === 'rocketmq' ? 1 : undefined,
    },
    {
      name: `256 concurrent publishes to ${broker}, against raw calls`,
      broker,
      target: concurrentTarget,
      ours: publishRate('storeless', 'concurrent', count),
      baseline: publishRate('raw', 'concurrent', Math.min(count, concurrentTarget > 1 ? 10_000 : count)),
    },
  ];
}

export const targets: Comparison[] = [
  ...ofBroker('rabbitmq', 0.95, 40_000),
  { name: 'End to end, against pg-transactional-outbox', target: 5, ours: shopRate('commitbus'), baseline: bestOfPeer },
  {
    name: 'subscribeBatch, against a hand-written outbox',
    target: 2,
    ours: shopRate('batches'),
    baseline: shopRate('handWritten'),
  },
  {
    name: 'p99 latency at 100 a second, against unsafe',
    unit: 'ms',
    target: 1 / 1.5,
    ours: p99('commitbus'),
    baseline: p99('unsafe'),
  },
  {
    name: 'Ordered over 1,000 keys, against unordered',
    target: 0.7,
    ours: shopRate('commitbus', { keys: 1000 }),
    baseline: shopRate('commitbus'),
  },
  {
    name: '100,000 delayed messages due together, against draining',
    target: 0.8,
    ours: drainRate(OUTBOX_ROWS, 0),
    baseline: drainRate(OUTBOX_ROWS),
  },
  { name: 'Idle CPU, against its limit', unit: '% of a core', target: 1, ours: idle(({ cpu }) => cpu), baseline: 1 },
  {
    name: 'Idle store queries, against their limit',
    unit: 'queries a second',
    target: 1,
    ours: idle(({ queries }) => queries),
    baseline: 5,
  },
  { name: 'End to end on mysql, against unsafe', store: 'mysql', target: 0.9, ...endToEnd },
  ...ofBroker('activemq', 2, 15_000),
  ...ofBroker('kafka', 2, 50_000),
  ...ofBroker('rocketmq', 0.95, 7500),
];
