import { outageBackoff } from '../runtime/backoff';

/** Past this many failing lanes the fault is the topic's, and its other lanes would only crowd out other topics. */
const MAX_LANES_OF_A_TOPIC = 256;
const MAX_REMEMBERED = 10_000;

/** The lanes and topics that the relay leaves alone for a while, after a failure. */
export class Holdups {
  readonly #lanes = new Map<number, string>();
  readonly #topics = new Set<string>();
  readonly #failures = new Map<number | string, number>();
  readonly #lifted: () => void;

  constructor(lifted: () => void) {
    this.#lifted = lifted;
  }

  get lanes(): number[] {
    return [...this.#lanes.keys()];
  }

  get topics(): string[] {
    const counts = new Map<string, number>();
    for (const topic of this.#lanes.values()) counts.set(topic, (counts.get(topic) ?? 0) + 1);
    const crowded = [...counts].flatMap(([topic, count]) => (count >= MAX_LANES_OF_A_TOPIC ? topic : []));
    return [...this.#topics, ...crowded];
  }

  holdLane(lane: number, topic: string): void {
    this.#lanes.set(lane, topic);
    this.#liftLater(lane, () => this.#lanes.delete(lane));
  }

  holdTopic(topic: string): void {
    if (this.#topics.has(topic)) return;
    this.#topics.add(topic);
    this.#liftLater(topic, () => this.#topics.delete(topic));
  }

  succeeded(lane: number, topic: string): void {
    this.#failures.delete(lane);
    this.#failures.delete(topic);
  }

  #liftLater(subject: number | string, lift: () => void): void {
    if (this.#failures.size >= MAX_REMEMBERED) this.#failures.clear();
    const failures = (this.#failures.get(subject) ?? 0) + 1;
    this.#failures.set(subject, failures);
    setTimeout(() => {
      lift();
      this.#lifted();
    }, outageBackoff(failures)).unref();
  }
}
