import { CommitbusError, createBus, interceptBroker } from '@commitbus/core';
import { sqliteBroker } from '@commitbus/sqlite';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { checkMachine, step } from './machine';

const KEYS = ['a', 'b', 'c'];
const key = fc.constantFrom(...KEYS);
const fate = fc.constantFrom('confirmed', 'confirmed', 'confirmed', 'dropped', 'unconfirmed', 'refused');
const perKey = (make) => Object.fromEntries(KEYS.map((each) => [each, make(each)]));
const isWritten = (fateOfSend) => fateOfSend === 'confirmed' || fateOfSend === 'unconfirmed';

async function start() {
  const real = { bus: undefined, written: perKey(() => []), fateOf: (_id) => 'confirmed' };
  const send = async (messages) =>
    messages.map(({ id, key }) => {
      const fateOfSend = real.fateOf(id);
      // Only a message's repeat straight after itself is hidden here: any other would be disorder.
      if (isWritten(fateOfSend) && real.written[key].at(-1) !== id) real.written[key].push(id);
      if (fateOfSend === 'confirmed') return undefined;
      return new CommitbusError(fateOfSend === 'refused' ? 'BROKER_REFUSED' : 'BROKER_UNAVAILABLE', fateOfSend);
    });
  const scripted = interceptBroker(sqliteBroker(':memory:'), { send });
  const broker = { ...scripted, capabilities: { ...scripted.capabilities, keyRuns: false } };
  real.bus = await createBus({ broker, store: 'sqlite::memory:', relay: false, logger: false });
  const model = { ids: 0, outbox: perKey(() => []), dead: new Set(), delayed: [], written: perKey(() => []) };
  return { model, real, close: () => real.bus.close() };
}

function modelPass(model, fateOf) {
  for (const [key, rows] of Object.entries(model.outbox)) {
    while (rows.length > 0 && !model.dead.has(rows[0])) {
      const [id] = rows;
      if (isWritten(fateOf(id)) && !model.written[key].includes(id)) model.written[key].push(id);
      if (fateOf(id) === 'refused') model.dead.add(id);
      if (fateOf(id) !== 'confirmed') break;
      rows.shift();
    }
  }
}

const publish = fc.tuple(fc.array(key, { minLength: 1, maxLength: 4 }), fc.boolean()).map(([keys, commits]) =>
  step(`${commits ? 'commit' : 'roll back'} ${keys}`, async (model, { bus }) => {
    const items = keys.map((key) => ({ data: 0, key, id: String(model.ids++) }));
    const done = bus.transaction(async (tx) => {
      await tx.publishAll('t', items);
      if (!commits) throw new Error('rolled back');
    });
    if (!commits) return expect(done).rejects.toThrow('rolled back');
    for (const { key, id } of items) model.outbox[key].push(id);
    await done;
  }),
);

const delay = key.map((key) =>
  step(`delay ${key}`, async (model, { bus }) => {
    model.delayed.push({ key, id: String(model.ids++) });
    await bus.publish('t', 0, { ...model.delayed.at(-1), delay: '1h' });
  }),
);

const cancel = fc.nat(3).map((age) =>
  step(`cancel the ${age}th last`, async (model, { bus }) => {
    const id = String(model.ids - 1 - age);
    expect(await bus.cancel('t', id)).toBe(model.delayed.some((each) => each.id === id));
    model.delayed = model.delayed.filter((each) => each.id !== id);
  }),
);

const pass = fc.tuple(fc.array(fate, { minLength: 1, maxLength: 5 }), fc.boolean()).map(([fates, oneFallsDue]) =>
  step(`relay with ${fates}${oneFallsDue ? ' as one falls due' : ''}`, async (model, real) => {
    const due = oneFallsDue && model.delayed.shift();
    if (due) {
      model.outbox[due.key].push(due.id);
      await real.bus.records.expedite({ stage: 'delayed', id: due.id });
    }
    real.fateOf = (id) => fates[Number(id) % fates.length];
    modelPass(model, real.fateOf);
    await real.bus.relayOnce();
  }),
);

const operate = fc.constantFrom('replay', 'discard').map((action) =>
  step(action, async (model, { bus }) => {
    expect(await bus.deadLetters[action]({})).toBe(model.dead.size);
    if (action === 'discard') model.outbox = perKey((key) => model.outbox[key].filter((id) => !model.dead.has(id)));
    model.dead.clear();
  }),
);

test('the relay writes each key in commit order, and keeps whatever is unconfirmed', async () => {
  await checkMachine({
    start,
    steps: [publish, publish, delay, cancel, pass, pass, operate],
    runs: 40,
    async compare(model, { bus, written }) {
      const ids = async (filter) => (await bus.records.list(filter)).map(({ id }) => id);
      expect(written).toEqual(model.written);
      for (const key of KEYS) expect(await ids({ stage: 'outbox', key })).toEqual(model.outbox[key]);
      expect(new Set(await ids({ state: 'dead' }))).toEqual(model.dead);
      expect(new Set(await ids({ stage: 'delayed' }))).toEqual(new Set(model.delayed.map(({ id }) => id)));
    },
  });
});
