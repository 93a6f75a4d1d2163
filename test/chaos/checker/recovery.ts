import type { Fault, History } from './History';
import { tracesOf } from './traces';

export interface Recovery {
  /** The longest time from a fault's end until each topic had carried a transfer begun after it, less later outages. */
  resumeMs: number;
  resumeAfter?: string;
  /** The longest that a transfer stayed unhandled after both its due time and the last fault. */
  drainMs: number;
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

export function recovery(history: History): Recovery {
  const { faults } = history;
  const lastFaultEnd = Math.max(0, ...faults.map(({ to }) => to));
  const result: Recovery = { resumeMs: 0, drainMs: 0 };
  /** By topic: for each debit's time, the first credit of one of its transfers. */
  const trips = new Map<string, Map<number, number>>();
  for (const { transfer, debit, credits } of tracesOf(history).values()) {
    if (!transfer || !debit || !credits[0]) continue;
    const { at } = credits[0];
    const ofTopic = trips.get(transfer.topic) ?? new Map<number, number>();
    trips.set(transfer.topic, ofTopic.set(debit.at, Math.min(at, ofTopic.get(debit.at) ?? at)));
    result.drainMs = Math.max(result.drainMs, at - Math.max(lastFaultEnd, transfer.due ?? debit.at));
  }
  for (const { kind, target, to } of faults) {
    for (const [topic, ofTopic] of trips) {
      const arrivals = [...ofTopic].flatMap(([debited, credited]) => (debited >= to ? credited : []));
      if (arrivals.length === 0) continue;
      const first = arrivals.reduce((a, b) => Math.min(a, b));
      const resumeMs = uptime(to, first, faults);
      const resumeAfter = `${kind} of ${target}, ended ${new Date(to).toJSON()}, on ${topic}`;
      if (resumeMs > result.resumeMs) Object.assign(result, { resumeMs, resumeAfter });
    }
  }
  return result;
}
