import { type ChildProcessWithoutNullStreams, spawn } from 'node:child_process';
import { createInterface } from 'node:readline';
import { EVENT_MARK, type WorkerEvent, type WorkerPlan } from '../worker/protocol';
import { workerArguments } from '../workerArguments';
import { ensure } from './checks';
import type { Footprint } from './Footprint';
import type { Scene } from './Scene';

const living = new Set<ChildProcessWithoutNullStreams>();

/** A frozen worker cannot notice that its input has ended. */
function killAll(): void {
  for (const child of living) child.kill('SIGKILL');
}

/** A child process that runs one of the worker's scripts. It has no global error handler. */
export class WorkerProcess {
  readonly events: WorkerEvent[] = [];
  readonly #child: ChildProcessWithoutNullStreams;
  readonly #closed: Promise<void>;
  #exit?: { code: number | null; signal: NodeJS.Signals | null };
  #killed = false;
  #stderr = '';

  constructor(
    private readonly scene: Scene,
    plan: WorkerPlan,
    footprint: Footprint,
  ) {
    // In a session of its own: a stopped process can earn its whole group a SIGHUP.
    const child = spawn(process.execPath, workerArguments(), { detached: true });
    this.#child = child;
    if (living.size === 0) process.on('exit', killAll);
    living.add(child);
    this.#closed = new Promise((resolve) => {
      child.on('close', (code, signal) => {
        this.#exit = { code, signal };
        living.delete(child);
        if (living.size === 0) process.off('exit', killAll);
        resolve();
      });
    });
    const note = (text: unknown): void => {
      this.#stderr = `${this.#stderr}${text}`.slice(-1500);
    };
    child.on('error', note);
    child.stderr.on('data', note);
    // Writing to a worker that has died fails, and `ensureSound` reports the death.
    child.stdin.on('error', () => {});
    // The plan holds passwords, which arguments would show to every user of the machine.
    child.stdin.write(`${JSON.stringify(plan)}\n`);
    createInterface({ input: child.stdout }).on('line', (line) => {
      if (!line.startsWith(EVENT_MARK) || !line.endsWith('}')) return;
      const event: WorkerEvent = JSON.parse(line.slice(EVENT_MARK.length));
      if (event.provisioned) footprint.add(event.provisioned.topic, event.provisioned.groups);
      else this.events.push(event);
    });
  }

  get exited(): boolean {
    return this.#exit !== undefined;
  }

  ids(kind: WorkerEvent['kind']): string[] {
    return this.events.flatMap((event) => (event.kind === kind ? (event.id ?? []) : []));
  }

  said(kind: WorkerEvent['kind'], id?: string): boolean {
    return this.events.some((event) => event.kind === kind && (id === undefined || event.id === id));
  }

  says(kind: WorkerEvent['kind'], id?: string): Promise<void> {
    return this.scene.until(`a child process to report '${kind}'${id ? ` for ${id}` : ''}`, () => this.said(kind, id));
  }

  /** Fails if it ended in a way that the case did not ask for. */
  ensureSound(): void {
    if (!this.#exit || this.#exit.code === 0 || this.#killed || this.said('dying')) return;
    throw new Error(`A child process ended with ${this.#exit.signal ?? `code ${this.#exit.code}`}: ${this.#stderr}`);
  }

  exits(): Promise<void> {
    return this.scene.until('a child process to exit', () => this.exited);
  }

  /** Has it close its bus, after which it must exit by itself. */
  async close(): Promise<void> {
    this.#child.stdin.end();
    await this.exits();
    this.ensureSound();
    ensure(this.said('closed'), 'A child process exited before its close() had resolved');
  }

  resume(): void {
    this.#child.kill('SIGCONT');
  }

  kill(): Promise<void> {
    this.#killed ||= !this.exited;
    this.#child.kill('SIGKILL');
    return this.#closed;
  }
}
