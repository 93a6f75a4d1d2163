import { test } from 'vitest';
import { DEFAULTS } from './options';
import { passed } from './Result';
import { details, table } from './report';
import { runChaos } from './run/runChaos';

const TIME = { timeout: 300_000 };

test.concurrent('every kind of fault leaves RabbitMQ with PostgreSQL with no violation', TIME, async ({ expect }) => {
  const result = await runChaos({ ...DEFAULTS, seconds: 10, rate: 500 });
  expect(passed(result), `${table([result])}\n${details(result)}`).toBe(true);
  expect(Object.keys(result.faultsByKind)).toHaveLength(16);
});

test.concurrent('the control loses and doubles transfers', TIME, async ({ expect }) => {
  const faults = ['kill-after-commit', 'kill-before-ack'];
  const result = await runChaos({ ...DEFAULTS, control: true, seconds: 0, rate: 300, faults });
  expect(result.lost).toBeGreaterThan(0);
  expect(result.doubled).toBeGreaterThan(0);
});
