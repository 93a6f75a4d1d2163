import { type ChildProcess, fork } from 'node:child_process';
import { once } from 'node:events';
import { RUN } from './customers';
import type { ServiceName, Settings } from './settings';

const START_TIMEOUT_MS = 60_000;

/** The services, each in a process of its own. */
export class Processes {
  /** Rejects when a service ends unasked or does not start. */
  readonly failure: Promise<never>;
  readonly #children = new Map<ServiceName, ChildProcess>();
  #fail!: (error: Error) => void;

  constructor(private readonly settings: Settings) {
    this.failure = new Promise((_, reject) => {
      this.#fail = reject;
    });
    process.once('exit', () => {
      for (const child of this.#children.values()) child.kill('SIGKILL');
    });
  }

  /** Gives its process id, once it is ready. */
  async start(name: ServiceName): Promise<number | undefined> {
    const { brokerUrl, storeUrl } = this.settings;
    const child = fork(new URL(`../services/${name}.ts`, import.meta.url), {
      env: { ...process.env, SHOP_RUN: RUN, BROKER_URL: brokerUrl, STORE_URL: storeUrl(name) },
    });
    this.#children.set(name, child);
    child.once('exit', (code, signal) => {
      if (this.#children.get(name) === child) this.#fail(new Error(`The ${name} service ended (${signal ?? code}).`));
    });
    const late = setTimeout(() => this.#fail(new Error(`The ${name} service did not start.`)), START_TIMEOUT_MS);
    await once(child, 'message');
    clearTimeout(late);
    return child.pid;
  }

  async stop(name: ServiceName, signal: 'SIGTERM' | 'SIGKILL'): Promise<void> {
    const child = this.#children.get(name);
    this.#children.delete(name);
    if (child?.kill(signal)) await once(child, 'exit');
  }

  async stopAll(signal: 'SIGTERM' | 'SIGKILL'): Promise<void> {
    await Promise.all([...this.#children.keys()].map((name) => this.stop(name, signal)));
  }
}
