import pg from 'pg';
import type { Comparison } from '../comparison';
import type { Parts } from '../contenders/Contender';
import { newName } from '../workloads/common';
import { orderToStock, type ShopRun } from '../workloads/orderToStock';
import { drain, inPublisher } from '../workloads/publishing';
import { drainRate, shared, shopRate } from './measures';

const MAX_MEGABYTES = 300;
const NOW = "(date_part('epoch', now()) * 1000)::bigint";

const FUTURE_MESSAGES = `insert into commitbus_held (id, bus, topic, grp, kind, lane, headers, body, body_size, stored_at, due_at)
  select lpad(n::text, 36, '0'), 'full-orders', 'later', '', 'delayed', n, '{}', repeat('x', 250)::bytea, 250, ${NOW}, ${NOW} + 86400000 + n
  from generate_series(1, 1000000) n`;
const INBOX_RECORDS = `insert into commitbus_inbox (id, bus, topic, grp, finished_at)
  select lpad(n::text, 36, '0'), 'full-stock', 'earlier', 'stock', ${NOW} - 5000000 + n from generate_series(1, 5000000) n`;

async function execute(url: string, ...statements: string[]): Promise<void> {
  const client = new pg.Client(url);
  await client.connect();
  for (const statement of statements) await client.query(statement);
  await client.end();
}

/** A database of its own, so that the baseline's tables stay empty. */
async function filledDatabase(parts: Parts, fill: string): Promise<Parts> {
  const name = newName();
  await execute(parts.storeUrl, `create database ${name}`);
  const filled = { ...parts, storeUrl: String(Object.assign(new URL(parts.storeUrl), { pathname: name })) };
  await inPublisher((child) => child.call('fill', filled, 0));
  await execute(filled.storeUrl, fill, 'vacuum analyze', 'checkpoint');
  return filled;
}

function withFullTable(name: string, fill: string): Comparison[] {
  let filled: Promise<Parts> | undefined;
  const runs: ShopRun[] = [];
  const ours = async (parts: Parts): Promise<number> => {
    filled ??= filledDatabase(parts, fill);
    const run = await orderToStock('commitbus', { ...(await filled), busName: 'full' }, { count: 5000, warmUp: 4000 });
    runs.push(run);
    return run.perSecond;
  };
  const peak = async (parts: Parts): Promise<number> => {
    if (runs.length === 0) await ours(parts);
    return Math.max(...runs.map(({ peakMegabytes }) => peakMegabytes));
  };
  return [
    { name: `End to end with ${name}, against none`, target: 0.8, ours, baseline: shopRate('commitbus') },
    { name: `Memory with ${name}`, unit: 'MB', target: 1, ours: peak, baseline: MAX_MEGABYTES },
  ];
}

const million = shared((parts) => drain(parts, 1_000_000));

/** Large tables, on PostgreSQL. */
export const limits: Comparison[] = [
  ...withFullTable('1,000,000 future delayed messages', FUTURE_MESSAGES),
  ...withFullTable('5,000,000 inbox records', INBOX_RECORDS),
  {
    name: 'Draining 1,000,000 rows, against 100,000',
    target: 0.8,
    maxRounds: 1,
    ours: million(({ perSecond }) => perSecond),
    baseline: drainRate(100_000),
  },
  {
    name: 'Memory while draining 1,000,000 rows',
    unit: 'MB',
    target: 1,
    ours: million(({ peakMegabytes }) => peakMegabytes),
    baseline: MAX_MEGABYTES,
  },
];
