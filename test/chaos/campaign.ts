import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { isDeepStrictEqual } from 'node:util';
import { DEFAULTS, type RunOptions } from './options';
import { passed, type Result } from './Result';
import { details, table } from './report';
import { runChaos } from './run/runChaos';

const LONG = { seconds: 240, each: 10 };

const RUNS: Partial<RunOptions>[] = [
  { broker: 'rabbitmq', store: 'postgres', ...LONG },
  { broker: 'kafka', store: 'mysql', ...LONG },
  { broker: 'activemq', store: 'sqlite', ...LONG },
  { broker: 'rocketmq', store: 'redis', ...LONG },
  { broker: 'rabbitmq-cluster', store: 'redis', seconds: 60, each: 4 },
  { broker: 'kafka-cluster', store: 'postgres', seconds: 60, each: 4 },
  { control: true },
];

function asExpected(result: Result): boolean {
  return result.options.control ? result.lost > 0 && result.doubled > 0 : passed(result);
}

/** Appends each result to `file` as it ends. A run that has passed there already is not repeated. */
export async function campaign(file: string, seed: number): Promise<{ results: Result[]; ok: boolean }> {
  const recorded: Result[] = existsSync(file) ? JSON.parse(readFileSync(file, 'utf8')) : [];
  const results: Result[] = [];
  for (const run of RUNS) {
    const options = { ...DEFAULTS, ...run, seed };
    const earlier = recorded.findLast((result) => isDeepStrictEqual(result.options, options));
    if (earlier && asExpected(earlier)) {
      results.push(earlier);
      continue;
    }
    try {
      const result = await runChaos(options);
      results.push(result);
      recorded.push(result);
      writeFileSync(file, `${JSON.stringify(recorded, null, 2)}\n`);
      console.error(`${table([result])}\n${details(result)}\n`);
    } catch (error) {
      console.error(`${options.broker} + ${options.store} did not finish: ${error}\n`);
    }
  }
  return { results, ok: results.length === RUNS.length && results.every(asExpected) };
}
