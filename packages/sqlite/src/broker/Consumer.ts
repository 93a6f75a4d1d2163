import type { ConsumeRequest } from '@commitbus/core';
import { type ClaimedRow, MAX_MISSED_TICKS, type Member, type Tables, TICK_MS } from './Tables';

/** For this long after a beat, a member cannot have been evicted. */
const SAFE_MS = (TICK_MS * MAX_MISSED_TICKS) / 2;

/** One member of a group, and the deliveries that it holds. */
export class Consumer {
  /** Acked by core, and not yet written. */
  acks: number[] = [];
  beatAt = Date.now();
  /** Nothing more is delivered, and what is unacked belongs to the group again. */
  ended = false;
  #unacked = 0;

  constructor(
    readonly member: Member,
    readonly topic: string,
    readonly request: ConsumeRequest,
    private readonly tables: Tables,
    private readonly wake: () => void,
  ) {}

  get room(): number {
    return this.request.window - this.#unacked;
  }

  deliver(row: ClaimedRow): void {
    const isRevoked = (): boolean => this.#isRevoked();
    let acked = false;
    this.#unacked++;
    this.request.deliver({
      headers: JSON.parse(row.headers),
      body: row.body,
      brokerId: row.senderId,
      brokerKey: row.key ?? undefined,
      redelivered: row.deliveries > 1,
      get revoked(): boolean {
        return isRevoked();
      },
      ack: () => {
        if (acked || this.ended) return;
        acked = true;
        this.#unacked--;
        // Fewer acks wait for the next poll or send, and share its commit.
        if (this.acks.push(row.seq) >= this.request.window / 2) this.wake();
      },
    });
  }

  /** A process that was frozen may ask before its timers run, so a stale answer is checked against the file. */
  #isRevoked(): boolean {
    if (this.ended) return true;
    if (Math.abs(Date.now() - this.beatAt) < SAFE_MS) return false;
    try {
      return !this.tables.isMember(this.member.id);
    } catch {
      // Saying true would have core drop a delivery that may still be ours, and nobody would get it again.
      return false;
    }
  }
}
