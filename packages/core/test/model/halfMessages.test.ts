import { createBus } from '@commitbus/core';
import fc from 'fast-check';
import { expect, test, vi } from 'vitest';
import { checkMachine, step } from './machine';

const MAX_CHECKS = 2;
const answer = fc.constantFrom('commit', 'rollback', 'unknown', 'unknown', 'throw');

function give(verdict) {
  if (verdict === 'throw') throw new Error('no verdict');
  return verdict;
}

async function start() {
  const real = { bus: undefined, halves: undefined, working: new Map(), answer: 'unknown', checks: 0, broken: 0 };
  const onError = ({ code }) => code === 'BROKEN_CHECK' && real.broken++;
  real.bus = await createBus({ store: 'sqlite::memory:', relay: false, onError });
  const check = () => {
    real.checks++;
    return give(real.answer);
  };
  real.halves = await real.bus.halfMessages('t', { check, backoff: '1h', maxBackoff: '1h', maxChecks: MAX_CHECKS });
  const close = async () => {
    await Promise.all([...real.working.values()].map((finish) => finish('rollback')));
    await real.bus.close();
  };
  // `held` is 'working', 'in doubt' or 'dead', and absent once the message is settled.
  return { model: { messages: [], checks: 0, broken: 0 }, real, close };
}

function settle(message, verdict) {
  message.held = undefined;
  if (verdict === 'commit') message.published = true;
}

/** A step on one of the messages that it applies to. */
function onOne(name, applies, run) {
  return fc.tuple(fc.nat(3), answer).map(([choice, verdict]) =>
    step(
      `${name} ${choice}: ${verdict}`,
      (model, real) => {
        const candidates = model.messages.filter(applies);
        return run(candidates[choice % candidates.length], verdict, model, real);
      },
      (model) => model.messages.some(applies),
    ),
  );
}

const prepare = fc.constant(
  step('prepare', async (model, real) => {
    const id = `m${model.messages.length}`;
    model.messages.push({ id, held: 'working', working: true, checks: 0, published: false });
    await new Promise((prepared) => {
      const work = () =>
        new Promise((resolve) => {
          real.working.set(id, (verdict) => Promise.allSettled([sent, resolve(verdict)]));
          prepared();
        }).then(give);
      const sent = real.halves.send(0, work, { id });
    });
  }),
);

const finish = onOne(
  'finish',
  ({ working }) => working,
  async (message, verdict, model, real) => {
    message.working = false;
    // Work that has committed is published even after a rollback, which is then reported.
    if (verdict === 'commit' && !message.held && !message.published) model.broken++;
    if (verdict === 'commit' || verdict === 'rollback') settle(message, verdict);
    else if (message.held) message.held = 'in doubt';
    await real.working.get(message.id)(verdict);
  },
);

const ask = onOne(
  'check',
  ({ held }) => held === 'in doubt' || held === 'dead',
  async (message, verdict, model, real) => {
    const { id, held } = message;
    model.checks++;
    message.checks = held === 'dead' ? 1 : message.checks + 1;
    if (verdict === 'commit' || verdict === 'rollback') settle(message, verdict);
    else message.held = message.checks < MAX_CHECKS ? 'in doubt' : 'dead';
    real.answer = verdict;
    expect(await (held === 'dead' ? real.bus.deadLetters.replay({ id }) : real.bus.records.expedite({ id }))).toBe(1);
  },
);

const resolve = onOne(
  'resolve',
  () => true,
  async (message, answer, _model, { bus }) => {
    const verdict = answer === 'commit' ? 'commit' : 'rollback';
    expect(await bus.records.resolve('t', message.id, verdict)).toBe(message.held !== undefined);
    if (message.held) settle(message, verdict);
  },
);

async function observe({ bus, checks, broken }) {
  const stateOf = ({ state, dueAt }) => {
    if (state === 'dead') return 'dead';
    return dueAt > Date.now() + 600_000 ? 'in doubt' : 'working';
  };
  const held = (await bus.records.list({ stage: 'prepared' })).map((record) => `${record.id} ${stateOf(record)}`);
  const published = (await bus.records.list({ stage: 'outbox' })).map(({ id }) => id);
  return { checks, broken, held: new Set(held), published: new Set(published) };
}

test('a half message is published if and only if its work, a check or an operator commits it', async () => {
  await checkMachine({
    start,
    steps: [prepare, prepare, finish, finish, ask, ask, resolve],
    runs: 25,
    compare({ messages, checks, broken }, real) {
      const held = new Set(messages.flatMap(({ id, held }) => (held ? `${id} ${held}` : [])));
      const published = new Set(messages.flatMap(({ id, published }) => (published ? id : [])));
      return vi.waitFor(async () => expect(await observe(real)).toEqual({ checks, broken, held, published }), {
        timeout: 20_000,
        interval: 2,
      });
    },
  });
});
