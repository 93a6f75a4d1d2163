import { hash, randomBytes } from 'node:crypto';
import { CommitbusError, type StoreContext } from '@commitbus/core';
import type { Redis } from 'ioredis';
import { checkServer } from './checkServer';
import { isRefusal } from './errors';
import { DEADLINE_MS, Link, type RequestOptions } from './Link';
import { FORMAT_VERSION, SCRIPT } from './lua/script';
import { Payload } from './Payload';
import type { Reply } from './replies';
import type { Settings } from './settings';

const SCRIPT_SHA = hash('sha1', SCRIPT);
/** The server stops accepting a call a little before its caller stops waiting. */
const VALID_MS = DEADLINE_MS - 500;

type Arguments = object | ((payload: Payload) => object);

/** The keys of one bus name, and the script that works on them. */
export class Keyspace {
  /** The `keyPrefix` of ioredis, which the user's keys get too. */
  readonly userPrefix: string;
  readonly prefix: string;
  readonly link: Link;
  identity = '';
  readonly #metaKey: string;
  /** Added to `performance.now()`, gives a time that the server's clock has reached. */
  #clockOffset = 0;

  constructor({ connection, allowDataLoss }: Settings, { busName, migrate }: StoreContext) {
    this.userPrefix = connection.keyPrefix ?? '';
    this.#metaKey = `${this.userPrefix}commitbus`;
    this.prefix = `${this.#metaKey}:${busName}:`;
    this.link = new Link(connection, async (client) => {
      await checkServer(client, allowDataLoss);
      await this.#open(client, migrate);
    });
  }

  /** Runs an operation of the script, at most once, and not after this call has timed out. */
  call(operation: string, args: Arguments = {}, options?: RequestOptions): Promise<Reply> {
    const validUntil = performance.now() + VALID_MS;
    return this.link.request((client) => this.#run(client, operation, args, validUntil), options);
  }

  async erase(): Promise<void> {
    const pattern = `${this.prefix.replace(/[\\*?[\]]/g, '\\$&')}*`;
    let cursor = '0';
    do {
      const [next, keys] = await this.link.request((client) => client.scan(cursor, 'MATCH', pattern, 'COUNT', 1000));
      if (keys.length > 0) await this.link.request((client) => client.unlink(keys));
      cursor = next;
    } while (cursor !== '0');
    await this.call('forgetBus');
  }

  async #open(client: Redis, migrate: boolean): Promise<void> {
    // A server that comes back empty gets the identity that running processes know.
    const identity = this.identity || (migrate ? randomBytes(16).toString('hex') : undefined);
    const found = await this.#run(client, 'open', { identity }, Number.MAX_SAFE_INTEGER / 2);
    if (!found) {
      const message = `Redis has no key '${this.#metaKey}' yet. Start one process without 'migrate: false'`;
      throw new CommitbusError('SCHEMA_MISMATCH', message);
    }
    this.identity = String(found);
  }

  async #run(client: Redis, operation: string, args: Arguments, validUntil: number): Promise<Reply> {
    const payload = new Payload();
    const json = JSON.stringify(typeof args === 'function' ? args(payload) : args);
    const notAfter = Math.floor(validUntil + this.#clockOffset);
    const values = [1, this.#metaKey, this.prefix, operation, notAfter, json, ...payload.values];
    const reply = await client.callBuffer('evalsha', [SCRIPT_SHA, ...values]).catch((error: unknown) => {
      if (!isRefusal(error) || !error.message.startsWith('NOSCRIPT')) throw error;
      return client.callBuffer('eval', [SCRIPT, ...values]);
    });
    const [now, status, result] = reply as Reply[];
    this.#clockOffset = Number(now) - performance.now();
    if (String(status) === 'ok') return result;
    if (String(status) === 'version') {
      const message = `Redis has commitbus key format ${result}, and this code needs format ${FORMAT_VERSION}`;
      throw new CommitbusError('SCHEMA_MISMATCH', `${message}. Upgrade the commitbus packages.`);
    }
    // Nothing ran. If there is time left, it was the offset that was out of date.
    if (performance.now() < validUntil) return this.#run(client, operation, args, validUntil);
    throw new CommitbusError('STORE_UNAVAILABLE', `A request took over ${VALID_MS} ms to reach Redis, and did not run`);
  }
}
