import { type CommitbusError, hasCode } from '@commitbus/core';
import { Alarm } from './Alarm';
import type { Cluster } from './Cluster';
import { GroupReader } from './GroupReader';
import type { Reading } from './Holdings';
import type { StrandedMembers } from './Membership';
import { delayTopicName, forwardersId } from './names';
import type { Parcel, Sender } from './Sender';
import { DUE_HEADER, READY_HEADER } from './wire';

const WINDOW = 500;
const RETRY_MS = 500;
const DENIED_RETRY_MS = 30_000;

/**
 * Moves a topic's delayed messages down the ladder, and into the topic when they are due. It joins its group before
 * the delay topic exists, since Kafka holds up a group's first join for longer than a delay may be late.
 */
export class Forwarder {
  readonly #cluster: Cluster;
  readonly #sender: Sender;
  readonly #topic: string;
  readonly #alarm = new Alarm();
  #reader: GroupReader | undefined;
  #ready: Reading[] = [];
  #stopped = false;

  constructor(cluster: Cluster, sender: Sender, stranded: StrandedMembers, topic: string) {
    this.#cluster = cluster;
    this.#sender = sender;
    this.#topic = topic;
    void this.#run(stranded);
  }

  async close(): Promise<void> {
    this.#stopped = true;
    this.#alarm.ring();
    await this.#reader?.close();
  }

  /** A failure here must not stop the topic's subscriptions, so it is only reported. */
  async #run(stranded: StrandedMembers): Promise<void> {
    const cluster = this.#cluster;
    const topic = delayTopicName(this.#topic);
    while (!this.#stopped) {
      let error: CommitbusError | undefined;
      const lost = (cause: CommitbusError): void => {
        error = cause;
        this.#alarm.ring();
      };
      this.#reader = new GroupReader(cluster, stranded, {
        topic,
        groupId: forwardersId(this.#topic),
        startAt: 'earliest',
        window: WINDOW,
        heartbeatMs: 2 * cluster.settings.consumer.heartbeatInterval,
        readyAt: ({ headers }) => Number(headers[READY_HEADER]) || 0,
        receive: (reading) => this.#receive(reading),
        lost,
      });
      await this.#reader.start().catch(lost);
      await this.#alarm.sleep();
      await this.#reader.close();
      if (this.#stopped) return;
      // An account that uses no broker-held delays needs no rights to them.
      if (error && cluster.leaders(topic).length > 0) cluster.context.warn(error);
      await this.#alarm.sleep(hasCode(error, 'AUTH_FAILED') ? DENIED_RETRY_MS : RETRY_MS);
    }
  }

  #receive(reading: Reading): void {
    if (this.#ready.push(reading) > 1) return;
    queueMicrotask(() => this.#forward(this.#ready.splice(0)).catch(() => {}));
  }

  /** Rejects only when the cluster is closed. What fails is tried until it is revoked, so nothing is skipped. */
  async #forward(readings: Reading[]): Promise<void> {
    for (let open = readings, waitMs = RETRY_MS; open.length > 0; waitMs = Math.min(2 * waitMs, DENIED_RETRY_MS)) {
      const results = await this.#sender.send(open.map((reading) => this.#parcel(reading)));
      for (const [index, reading] of open.entries()) if (!results[index]) reading.finish();
      const error = results.find(Boolean);
      if (!error || this.#stopped) return;
      this.#cluster.context.warn(error);
      await this.#cluster.sleep(waitMs);
      open = open.filter((reading, index) => results[index] && !reading.revoked());
    }
  }

  #parcel({ record: { key, value, headers: all } }: Reading): Parcel {
    const { [DUE_HEADER]: due, [READY_HEADER]: _ready, ...headers } = all;
    return { topic: this.#topic, record: { key, value, headers }, dueAt: Number(due) };
  }
}
