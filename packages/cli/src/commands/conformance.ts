import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { type CaseInfo, listCases, type Report, runConformance, type Target } from '@commitbus/conformance';
import { parseDuration } from '@commitbus/core';
import { type Command, UsageError } from '../Command';
import { conformanceProgress, conformanceTable } from '../conformanceOutput';
import { readArguments } from '../readArguments';

const EXIT_INTERRUPTED = 130;
const SIGNALS = ['SIGINT', 'SIGTERM'] as const;

const help = `Usage: commitbus conformance <broker-url> [options]

Checks every promise against your broker, under a throw-away name prefix, and deletes what it made.

  --store <url>|none   The store to pair it with. Default: temporary SQLite files.
  --only <text>        Run the cases whose promise or name contains this text.
  --lease <duration>   The longest lease or session timeout, which some cases outlast. Default: 30s.
  --json               Print the report as JSON.

Exits 0 if no case failed, 1 if one did, and 2 if the suite could not start.`;

function chooser(text = ''): (each: CaseInfo) => boolean {
  const only = ({ promise, name }: CaseInfo): boolean =>
    `${promise}: ${name}`.toLowerCase().includes(text.toLowerCase());
  if (!listCases().some(only)) throw new UsageError('No case matches --only');
  return only;
}

function storeSource(option: string | undefined, folder: string): Target['store'] {
  // A file for each case, since SQLite runs one transaction at a time.
  if (option === undefined) return (caseName) => `sqlite:${join(folder, `${caseName}.db`)}`;
  return option.toLowerCase() === 'none' ? undefined : option;
}

async function run(args: string[]): Promise<number> {
  const { values, positionals } = readArguments(args, {
    store: { type: 'string' },
    only: { type: 'string' },
    lease: { type: 'string' },
    json: { type: 'boolean' },
  });
  const [broker] = positionals;
  if (!broker || positionals.length > 1) throw new UsageError('Give one broker URL');
  const only = chooser(values.only);
  const longestLeaseMs = values.lease === undefined ? undefined : parseDuration('--lease', values.lease);

  const stop = new AbortController();
  const interrupt = (): void => {
    if (stop.signal.aborted) process.exit(EXIT_INTERRUPTED);
    console.error('Interrupted: cleaning up. Interrupt again to leave at once.');
    stop.abort();
  };
  for (const signal of SIGNALS) process.on(signal, interrupt);
  const folder = await mkdtemp(join(tmpdir(), 'commitbus-conformance-'));
  let report: Report;
  try {
    const target = { broker, store: storeSource(values.store, folder), longestLeaseMs };
    report = await runConformance(target, { only, signal: stop.signal, ...conformanceProgress() });
  } finally {
    for (const signal of SIGNALS) process.off(signal, interrupt);
    await rm(folder, { recursive: true, force: true });
  }
  console.log(values.json ? JSON.stringify(report, null, 2) : conformanceTable(report));
  if (stop.signal.aborted) return EXIT_INTERRUPTED;
  return report.cases.some(({ status }) => status === 'failed') ? 1 : 0;
}

export const conformance: Command = { summary: 'Check the promises against a broker and a store', help, run };
