import type { Fault, History } from './History';
import { tracesOf } from './traces';

/** Time in which a server was down counts towards none of these. */
export interface Recovery {
  /** The longest that a topic handled nothing while a transfer waited. */
  resumeMs: number;
  longestStall?: string;
  /** The longest time from a fault's end until each topic had carried a transfer that was ready only after it. */
  catchUpMs: number;
  /** The longest that a transfer stayed unhandled after both its due time and the last fault. */
  drainMs: number;
}

interface Trip {
  ready: number;
  credited: number;
}

/** The time between `start` and `end` in which no server was away. */
function uptime(start: number, end: number, faults: Fault[]): number {
  let [away, reached] = [0, start];
  for (const { from, to } of faults.filter(({ outage }) => outage).sort((a, b) => a.from - b.from)) {
    const overlap = Math.min(to, end) - Math.max(from, reached);
    if (overlap <= 0) continue;
    away += overlap;
    reached = Math.min(to, end);
  }
  return end - start - away;
}

/** Each topic's, in the order they were credited. */
function tripsByTopic(history: History): Map<string, Trip[]> {
  const byTopic = new Map<string, Trip[]>();
  for (const { transfer, debit, credits } of tracesOf(history).values()) {
    if (!transfer || !debit || !credits[0]) continue;
    const trips = byTopic.get(transfer.topic) ?? [];
    trips.push({ ready: Math.max(debit.at, transfer.due ?? 0), credited: credits[0].at });
    byTopic.set(transfer.topic, trips);
  }
  for (const trips of byTopic.values()) trips.sort((a, b) => a.credited - b.credited);
  return byTopic;
}

export function recovery(history: History): Recovery {
  const { faults } = history;
  const lastFaultEnd = Math.max(0, ...faults.map(({ to }) => to));
  const result: Recovery = { resumeMs: 0, catchUpMs: 0, drainMs: 0 };
  for (const [topic, trips] of tripsByTopic(history)) {
    let oldestWaiting = Number.POSITIVE_INFINITY;
    for (const [index, { ready, credited }] of [...trips.entries()].reverse()) {
      result.drainMs = Math.max(result.drainMs, credited - Math.max(lastFaultEnd, ready));
      oldestWaiting = Math.min(oldestWaiting, ready);
      const since = Math.max(oldestWaiting, trips[index - 1]?.credited ?? 0);
      if (credited - since <= result.resumeMs || uptime(since, credited, faults) <= result.resumeMs) continue;
      result.resumeMs = uptime(since, credited, faults);
      result.longestStall = `${topic}, from ${new Date(since).toJSON()} to ${new Date(credited).toJSON()}`;
    }
    for (const { to } of faults) {
      const first = trips.find(({ ready }) => ready >= to);
      if (first) result.catchUpMs = Math.max(result.catchUpMs, uptime(to, first.credited, faults));
    }
  }
  return result;
}
