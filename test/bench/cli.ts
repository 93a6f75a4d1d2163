import { parseArgs } from 'node:util';
import { type ServiceName, startService } from '../services';
import { type Comparison, compare, quantile, type Result } from './comparison';
import type { ContenderName } from './contenders';
import { orderToStock } from './workloads/orderToStock';

const { values: flags } = parseArgs({
  options: {
    broker: { type: 'string', default: 'rabbitmq' },
    store: { type: 'string', default: 'postgres' },
    only: { type: 'string', default: '' },
    rounds: { type: 'string', default: '3' },
    json: { type: 'boolean' },
  },
});

const [broker, store] = [
  await startService(flags.broker as ServiceName),
  await startService(flags.store as ServiceName),
];
const parts = { brokerUrl: broker.url, storeUrl: store.url, bodyBytes: 250 };
const rate = (contender: ContenderName) => async (): Promise<number> =>
  (await orderToStock(contender, parts, { count: 10_000, warmUp: 4000 })).perSecond;
const p99 = (contender: ContenderName) => async (): Promise<number> =>
  quantile((await orderToStock(contender, parts, { count: 500, warmUp: 4000, perSecond: 100 })).latenciesMs, 0.99);

const comparisons: Comparison[] = [
  { name: 'end to end, against unsafe', unit: '/s', target: 1, ours: rate('commitbus'), baseline: rate('unsafe') },
  {
    name: 'subscribeBatch, against unsafe',
    unit: '/s',
    target: 1,
    ours: rate('commitbusBatch'),
    baseline: rate('unsafe'),
  },
  {
    name: 'p99 latency at 100 a second',
    unit: 'ms',
    lowerIsBetter: true,
    target: 1 / 1.5,
    ours: p99('commitbus'),
    baseline: p99('unsafe'),
  },
];

const results: Result[] = [];
for (const comparison of comparisons.filter(({ name }) => name.includes(flags.only))) {
  console.error(comparison.name);
  results.push(await compare(comparison, Number(flags.rounds)));
}
await Promise.all([broker.dispose(), store.dispose()]);
if (flags.json) console.log(JSON.stringify({ results }));
else console.table(results);
