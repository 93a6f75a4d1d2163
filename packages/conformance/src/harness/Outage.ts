import { gate } from './gate';

export interface Disruption {
  begin(): Promise<void>;
  end(): Promise<void>;
}

/** One outage that several cases share. It begins once all are ready for it, and ends once all are done with it. */
export class Outage {
  readonly #seats: { ready: Promise<void>; done: Promise<void> }[] = [];
  readonly #seated = gate();
  readonly #begun: Promise<void>;
  /** Settles once the server is back. */
  readonly over: Promise<void>;

  constructor(disruption: Disruption) {
    this.#begun = this.#seated.opened
      .then(() => Promise.all(this.#seats.map(({ ready }) => ready)))
      .then(() => disruption.begin());
    this.over = this.#begun.then(() => Promise.all(this.#seats.map(({ done }) => done))).then(() => disruption.end());
    // Each case hears of a failure through its seat.
    this.over.catch(() => {});
  }

  /** Every seat must be taken in one turn of the event loop. */
  seat(): OutageSeat {
    const [ready, done] = [gate(), gate()];
    this.#seats.push({ ready: ready.opened, done: done.opened });
    this.#seated.open();
    const leave = async (): Promise<void> => {
      ready.open();
      done.open();
      await this.over;
    };
    return {
      leave,
      attend: async (meanwhile) => {
        ready.open();
        await this.#begun;
        await meanwhile().finally(leave);
      },
    };
  }
}

export interface OutageSeat {
  /** Runs `meanwhile` while the server is down, and resolves once it is back. */
  attend(meanwhile: () => Promise<unknown>): Promise<void>;
  /** Stops holding the others up, and resolves once the server is back. */
  leave(): Promise<void>;
}
