import { randomUUID } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { connect as connectTcp, isIP } from 'node:net';
import { type ConnectionOptions, connect as connectTls, createSecureContext } from 'node:tls';
import { asCommitbusError, CommitbusError, describeError } from '@commitbus/core';
import { Link } from './Link';
import type { Settings } from './resolveSettings';

const DIAL_MS = 8000;
const MAX_SILENT_HOSTS = 3;

/** Apart, because flow control stops the broker from reading a connection that publishes. */
export interface Links {
  publishing: Link;
  consuming: Link;
}

/** The broker gives a failed login no code, only text. */
function refusal(error: unknown): string | undefined {
  const text = describeError(error);
  if (/password|authenticat|not authori[sz]ed/i.test(text)) {
    return 'the login was refused. Check the user name and password';
  }
  const { code = '' } = error as NodeJS.ErrnoException;
  return /CERT|UNABLE_TO_VERIFY|UNKNOWN_CA/.test(code) ? `a TLS certificate was not accepted: ${text}` : undefined;
}

/** Finds a host that answers, starting from the last one that did. */
export class Dialer {
  readonly #settings: Settings;
  #preferred = 0;

  constructor(settings: Settings) {
    this.#settings = settings;
  }

  async dial(): Promise<Links> {
    const { hosts } = this.#settings;
    const tls = await this.#tlsOptions();
    const deadline = performance.now() + DIAL_MS;
    const failures: string[] = [];
    const first = this.#preferred;
    let cause: unknown;
    for (const [tried, { host, port }] of [...hosts.slice(first), ...hosts.slice(0, first)].entries()) {
      const timeoutMs = Math.min(deadline - performance.now(), DIAL_MS / Math.min(hosts.length, MAX_SILENT_HOSTS));
      if (timeoutMs <= 0) break;
      const links: Link[] = [];
      try {
        const open = (): Link => this.#link(host, port, tls);
        const publishing = open();
        links.push(publishing);
        const consuming = open();
        links.push(consuming);
        await Promise.all(links.map((link) => link.login(this.#connectHeaders(host), timeoutMs)));
        return { publishing, consuming };
      } catch (error) {
        cause = error;
        for (const link of links) link.destroy(error);
      }
      this.#preferred = (first + tried + 1) % hosts.length;
      const reason = refusal(cause);
      if (reason) throw new CommitbusError('AUTH_FAILED', `ActiveMQ at ${host}:${port}: ${reason}`);
      failures.push(`${host}:${port} (${describeError(cause)})`);
    }
    const message = `Cannot reach ActiveMQ over STOMP at ${failures.join(', ')}`;
    throw new CommitbusError('BROKER_UNAVAILABLE', message, { cause });
  }

  #link(host: string, port: number, tls: ConnectionOptions | undefined): Link {
    const servername = tls?.servername ?? (isIP(host) ? undefined : host);
    const socket = tls ? connectTls({ ...tls, host, port, servername }) : connectTcp({ host, port });
    return new Link(socket, this.#settings.client);
  }

  #connectHeaders(host: string): Settings['connectHeaders'] {
    const { 'client-id': name, ...headers } = this.#settings.connectHeaders;
    return { host, ...headers, 'client-id': name && `${name}-${randomUUID()}` };
  }

  async #tlsOptions(): Promise<ConnectionOptions | undefined> {
    const { tls, tlsFiles } = this.#settings;
    if (!tls) return undefined;
    try {
      const read = async (name: keyof typeof tlsFiles): Promise<Buffer | undefined> =>
        tlsFiles[name] === undefined ? undefined : readFile(tlsFiles[name]);
      const options = { ca: await read('ca'), cert: await read('cert'), key: await read('key'), ...tls };
      return { ...options, secureContext: tls.secureContext ?? createSecureContext(options) };
    } catch (error) {
      // Node's argument errors quote the value, which may be the passphrase.
      if (error instanceof TypeError) throw new CommitbusError('INVALID_OPTION', 'A TLS option has the wrong type');
      throw asCommitbusError(error, 'INVALID_OPTION', 'Cannot use the TLS settings for ActiveMQ');
    }
  }
}
