import { Semaphore } from '../runtime/Semaphore';

const EVERY_TURN = 2 ** 30;

/** Decides which handlers of a bus may run now. */
export class Turns {
  readonly #connections: Semaphore;
  readonly #turns = new Semaphore(EVERY_TURN);

  constructor(connections: number) {
    this.#connections = new Semaphore(connections);
  }

  /** A message that may have killed a process runs `solo`, so that if it does again no other is blamed. */
  take<T>({ connection, solo }: { connection: boolean; solo: boolean }, work: () => Promise<T>): Promise<T> {
    const inTurn = (): Promise<T> => this.#turns.run(work, solo ? EVERY_TURN : 1);
    return connection ? this.#connections.run(inTurn) : inTurn();
  }
}
