import { writeFileSync } from 'node:fs';
import { parseArgs } from 'node:util';
import { type Comparison, compare, type Result } from './comparison';
import { markdownTable, svgChart } from './report';
import { Servers } from './Servers';
import { delays } from './suites/delays';
import { limits } from './suites/limits';
import { targets } from './suites/targets';
import { wide } from './suites/wide';

const SUITES: Record<string, Comparison[]> = { targets, wide, limits, delays };

const { values: flags } = parseArgs({
  options: {
    suite: { type: 'string', default: 'targets' },
    broker: { type: 'string' },
    store: { type: 'string' },
    only: { type: 'string', default: '' },
    rounds: { type: 'string', default: '3' },
    chart: { type: 'string' },
    json: { type: 'boolean' },
  },
});

// A broker keeps only its own rows. A store replaces PostgreSQL in the rows that compare with the unsafe path.
const chosen = (SUITES[flags.suite] ?? []).flatMap((comparison): Comparison[] => {
  const { name, broker = 'rabbitmq', store = 'postgres' } = comparison;
  if (!name.includes(flags.only) || broker !== (flags.broker ?? broker)) return [];
  if (store === (flags.store ?? store)) return [comparison];
  const portable = !comparison.store && name.endsWith('against unsafe');
  return portable
    ? [{ ...comparison, name: `${name}, with ${flags.store}`, store: flags.store as Comparison['store'] }]
    : [];
});
if (chosen.length === 0) throw new Error(`No row matches these flags. Suites: ${Object.keys(SUITES).join(', ')}`);

const results: Result[] = [];
for (const comparison of chosen) {
  const { broker = 'rabbitmq', store = 'postgres', networkDelayMs } = comparison;
  const servers = new Servers();
  try {
    const [brokerUrl, storeUrl] = await Promise.all([
      servers.start(broker, networkDelayMs),
      servers.start(store, networkDelayMs),
    ]);
    const result = await compare(comparison, { brokerUrl, storeUrl }, Number(flags.rounds));
    results.push(result);
    console.error(markdownTable([result]).split('\n').at(-1));
  } catch (error) {
    console.error(`${comparison.name}: ${error}`);
    process.exitCode = 1;
  } finally {
    await servers.dispose();
  }
}
if (flags.chart) writeFileSync(flags.chart, svgChart(results));
console.log(flags.json ? JSON.stringify({ results }) : markdownTable(results));
