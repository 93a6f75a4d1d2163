import { type Comparison, quantile } from '../comparison';
import { inPublisher } from '../workloads/publishing';

const LIMITS_MS = { store: 100, broker: 2000 };

export const delays: Comparison[] = (['rabbitmq', 'activemq', 'kafka', 'rocketmq'] as const).flatMap((broker) =>
  (['store', 'broker'] as const).map((holder) => ({
    name: `Lateness on ${broker}, ${holder === 'store' ? 'held by the store, p99' : 'held by the broker, worst'}`,
    broker,
    unit: 'ms',
    target: 1,
    maxRounds: 1,
    ours: async (parts) =>
      quantile(await inPublisher((child) => child.call('lateness', parts, holder)), holder === 'store' ? 0.99 : 1),
    baseline: LIMITS_MS[holder],
  })),
);
