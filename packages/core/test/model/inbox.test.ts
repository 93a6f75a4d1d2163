import { createBus, interceptBroker } from '@commitbus/core';
import { sqliteBroker } from '@commitbus/sqlite';
import fc from 'fast-check';
import { expect, test, vi } from 'vitest';
import { checkMachine, step } from './machine';

const MAX_ATTEMPTS = 2;
const KEYS = ['a', 'b'];
const key = fc.constantFrom(...KEYS);
const id = fc.tuple(key, fc.nat(4)).map((parts) => parts.join(''));
const perKey = (make) => Object.fromEntries(KEYS.map((each) => [each, make(each)]));

async function start() {
  const real = { bus: undefined, deliver: undefined, failing: new Set(['a0', 'b1']), calls: 0, unacked: 0 };
  const consume = (request) => {
    real.deliver = request.deliver;
    return request;
  };
  const broker = interceptBroker(sqliteBroker(':memory:'), { consume });
  real.bus = await createBus({ broker, store: 'sqlite::memory:', logger: false });
  await real.bus.transaction(({ db }) => void db.exec('create table effects (id text)'));
  const options = { group: 'g', ordered: true, retry: { maxAttempts: MAX_ATTEMPTS, backoff: '1h' } };
  await real.bus.subscribe('t', options, ({ id }, { db }) => {
    real.calls++;
    db.prepare('insert into effects values (?)').run(id);
    if (real.failing.has(id)) throw new Error('failed');
  });
  const model = { failing: real.failing, calls: 0, states: {}, parked: perKey(() => []), effects: perKey(() => []) };
  return { model, real, close: () => real.bus.close() };
}

/** The first parked message of the key runs, and so does the next for as long as they succeed. */
function modelRun(model, key) {
  for (const parked = model.parked[key]; parked.length > 0; parked.shift()) {
    const [first] = parked;
    model.calls++;
    if (model.failing.has(first.id)) {
      model.states[first.id] = ++first.attempts < MAX_ATTEMPTS ? 'backing off' : 'dead';
      return;
    }
    model.states[first.id] = 'done';
    model.effects[key].push(first.id);
  }
}

const deliver = fc.array(fc.tuple(id, fc.boolean()), { minLength: 1, maxLength: 3 }).map((deliveries) =>
  step(`deliver ${deliveries.join(' ')}`, (model, real) => {
    for (const [id, redelivered] of deliveries) {
      const headers = { cb_v: '1', ce_id: id, ce_partitionkey: id[0] };
      real.unacked++;
      real.deliver({ headers, body: Buffer.from('0'), redelivered, ack: () => real.unacked-- });
      if (model.states[id]) continue;
      model.states[id] = 'waiting';
      if (model.parked[id[0]].push({ id, attempts: 0 }) === 1) modelRun(model, id[0]);
    }
  }),
);

const toggle = id.map((id) => step(`break or mend ${id}`, ({ failing }) => failing.delete(id) || failing.add(id)));

const firstIs = (key, state) => (model) => model.states[model.parked[key][0]?.id] === state;

const retry = fc.tuple(key, fc.boolean()).map(([key, mended]) =>
  step(
    `retry ${key}${mended ? ', mended' : ''}`,
    async (model, { bus }) => {
      if (mended) model.failing.delete(model.parked[key][0].id);
      modelRun(model, key);
      expect(await bus.records.expedite({ key })).toBe(1);
    },
    firstIs(key, 'backing off'),
  ),
);

const operate = fc.tuple(fc.constantFrom('replay', 'discard'), key).map(([action, key]) =>
  step(
    `${action} ${key}`,
    async (model, { bus }) => {
      if (action === 'replay') model.parked[key][0].attempts = 0;
      else model.states[model.parked[key].shift().id] = 'discarded';
      modelRun(model, key);
      expect(await bus.deadLetters[action]({ key })).toBe(1);
    },
    firstIs(key, 'dead'),
  ),
);

async function observe({ bus, calls, unacked }) {
  const backsOff = ({ dueAt }) => dueAt > Date.now() + 600_000;
  const records = await bus.records.list({ stage: 'inbox' });
  const effects = await bus.transaction(({ db }) => db.prepare('select id from effects order by rowid').pluck().all());
  return {
    calls,
    unacked,
    states: Object.fromEntries(records.map((record) => [record.id, backsOff(record) ? 'backing off' : record.state])),
    effects: perKey((key) => effects.filter((id) => id.startsWith(key))),
  };
}

test('the inbox applies each id once, in key order, through failures, repeats and dead letters', async () => {
  await checkMachine({
    start,
    steps: [deliver, deliver, toggle, retry, retry, operate, operate],
    runs: 25,
    compare: ({ calls, states, effects }, real) =>
      vi.waitFor(async () => expect(await observe(real)).toEqual({ calls, unacked: 0, states, effects }), {
        timeout: 20_000,
        interval: 2,
      }),
  });
});
