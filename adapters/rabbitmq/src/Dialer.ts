import { readFile } from 'node:fs/promises';
import { createSecureContext } from 'node:tls';
import { asCommitbusError, CommitbusError, describeError, quote } from '@commitbus/core';
import type { SocketOptions } from 'amqplib';
import { Link } from './Link';
import type { Settings } from './resolveSettings';

const DIAL_MS = 9000;
const MAX_SILENT_HOSTS = 3;

/** Apart, because a broker that is short of memory or disk stops reading from a connection that publishes. */
export interface Links {
  publishing: Link;
  consuming: Link;
}

/** Finds a host that answers, starting from the last one that did. */
export class Dialer {
  readonly #settings: Settings;
  #preferred = 0;

  constructor(settings: Settings) {
    this.#settings = settings;
  }

  async dial(): Promise<Links> {
    const { hosts, connect } = this.#settings;
    const socket = await this.#socketOptions();
    const deadline = performance.now() + DIAL_MS;
    const failures: string[] = [];
    const first = this.#preferred;
    let cause: unknown;
    for (const [tried, { host, port }] of [...hosts.slice(first), ...hosts.slice(0, first)].entries()) {
      const timeoutMs = Math.min(deadline - performance.now(), DIAL_MS / Math.min(hosts.length, MAX_SILENT_HOSTS));
      if (timeoutMs <= 0) break;
      const open = (role: string): Promise<Link> =>
        Link.open({ ...connect, hostname: host, port }, socket, role, timeoutMs);
      const [publishing, consuming] = await Promise.allSettled([open('publish'), open('consume')]);
      if (publishing.status === 'fulfilled' && consuming.status === 'fulfilled') {
        return { publishing: publishing.value, consuming: consuming.value };
      }
      for (const outcome of [publishing, consuming]) {
        if (outcome.status === 'fulfilled') await outcome.value.close();
        else cause = outcome.reason;
      }
      this.#preferred = (first + tried + 1) % hosts.length;
      const refusal = this.#refusal(cause);
      if (refusal) throw new CommitbusError('AUTH_FAILED', `RabbitMQ at ${host}:${port}: ${refusal}`, { cause });
      failures.push(`${host}:${port} (${describeError(cause)})`);
    }
    throw new CommitbusError('BROKER_UNAVAILABLE', `Cannot reach RabbitMQ at ${failures.join(', ')}`, { cause });
  }

  /** amqplib gives a failed handshake no code, only text. */
  #refusal(error: unknown): string | undefined {
    const text = describeError(error);
    if (text.includes('403 (ACCESS-REFUSED)')) return 'the login was refused. Check the user name and password';
    if (text.startsWith('SASL mechanism')) return text;
    if (text.startsWith('Expected ConnectionOpenOk')) {
      return `the virtual host ${quote(this.#settings.vhost)} does not exist, or this user may not open it`;
    }
    const { code = '' } = error as NodeJS.ErrnoException;
    return /CERT|UNABLE_TO_VERIFY|UNKNOWN_CA/.test(code) ? `a TLS certificate was not accepted: ${text}` : undefined;
  }

  async #socketOptions(): Promise<SocketOptions> {
    const { socket, tlsFiles, connect } = this.#settings;
    if (connect.protocol !== 'amqps') return socket;
    try {
      const options = { ...socket };
      for (const name of ['ca', 'cert', 'key'] as const) {
        const path = tlsFiles[name];
        if (path !== undefined) options[name] ??= await readFile(path);
      }
      return { ...options, secureContext: options.secureContext ?? createSecureContext(options) };
    } catch (error) {
      // Node's argument errors quote the value, which may be the passphrase.
      if (error instanceof TypeError) throw new CommitbusError('INVALID_OPTION', 'A TLS option has the wrong type');
      throw asCommitbusError(error, 'INVALID_OPTION', 'Cannot use the TLS settings for RabbitMQ');
    }
  }
}
