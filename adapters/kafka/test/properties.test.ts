import fc from 'fast-check';
import { expect, test } from 'vitest';
import { assign } from '../src/assign';
import { Cursor } from '../src/Cursor';
import { MAX_DELAY_MS, nextStay, RUNGS, STEP_MS } from '../src/delayLadder';

const RUNS = { seed: 4, numRuns: 300 };

test('no crash skips an unfinished offset, and no repeat goes unflagged', () => {
  const kinds = fc.constantFrom('take', 'take', 'take', 'finish', 'finish', 'commit', 'unconfirmed', 'crash', 'close');
  const steps = fc.array(fc.tuple(kinds, fc.nat()), { maxLength: 200, size: 'max' });
  fc.assert(
    fc.property(fc.uniqueArray(fc.nat(80), { minLength: 1, size: 'medium' }), steps, (offsets, script) => {
      const log = offsets.sort((a, b) => a - b).map((offset) => ({ offset, value: Buffer.alloc(0) }));
      const [delivered, finished] = [new Set(), new Set()];
      let stored = { partition: 0, offset: '-1', metadata: '' };
      let running = [];
      const claim = () => {
        const claimed = new Cursor(stored, 4);
        claimed.append(
          log.filter(({ offset }) => offset >= claimed.position),
          81,
          81,
        );
        running = [];
        return claimed;
      };
      let cursor = claim();
      for (const [kind, pick] of script) {
        const taken = kind === 'take' && cursor.take();
        if (taken) {
          if (delivered.has(taken.record.offset)) expect(taken.redelivered).toBe(true);
          delivered.add(taken.record.offset);
          running.push(taken.record.offset);
        }
        for (const offset of kind === 'finish' ? running.splice(pick % running.length, 1) : []) {
          finished.add(offset);
          cursor.finish(offset);
        }
        if (kind === 'close') cursor.ended = true;
        if (['commit', 'unconfirmed', 'close'].includes(kind)) {
          stored = cursor.checkpoint();
          expect(offsets.filter((offset) => offset < Number(stored.offset) && !finished.has(offset))).toEqual([]);
        }
        if (kind === 'commit') stored.saved();
        if (kind === 'crash' || kind === 'close') cursor = claim();
      }
    }),
    RUNS,
  );
});

test('a delay comes down the ladder exactly on time, staying equally long on each visit to a rung', () => {
  fc.assert(
    fc.property(fc.integer({ min: 1, max: MAX_DELAY_MS }), (dueAt) => {
      let [now, hops] = [0, 0];
      for (let stay = nextStay(dueAt, now); stay; stay = nextStay(dueAt, now), hops++) {
        expect(stay.rung).toBeLessThan(RUNGS);
        if (stay.rung > 0) expect(stay.readyAt - now).toBe(STEP_MS * 2 ** (stay.rung - 1));
        else expect(stay.readyAt - now).toBeLessThan(STEP_MS);
        now = stay.readyAt;
      }
      expect(now).toBe(dueAt);
      expect(hops).toBeLessThan(2 * RUNGS);
    }),
    RUNS,
  );
});

test('no partition is taken from its owner, and one handover evens the group out', () => {
  fc.assert(
    fc.property(fc.integer({ min: 1, max: 6 }), fc.array(fc.nat(7), { maxLength: 20 }), (members, owners) => {
      const all = [...owners.keys()];
      const round = (held) => {
        const shares = assign(new Map(held.map((owned, n) => [`${n}`, { topic: 't', partitions: all.length, owned }])));
        const next = held.map((_, n) => shares.get(`${n}`));
        expect(next.flatMap(({ partitions }) => partitions).sort((a, b) => a - b)).toEqual(all);
        for (const [n, owned] of held.entries()) expect(next[n].partitions).toEqual(expect.arrayContaining(owned));
        return next.map(({ partitions, surplus }) => partitions.filter((partition) => !surplus.includes(partition)));
      };
      const start = Array.from({ length: members }, (_, n) => all.filter((partition) => owners[partition] === n));
      const sizes = round(round(start)).map(({ length }) => length);
      expect(Math.max(...sizes) - Math.min(...sizes)).toBeLessThanOrEqual(1);
    }),
    RUNS,
  );
});
