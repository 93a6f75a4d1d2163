import { readFile } from 'node:fs/promises';
import { createSecureContext } from 'node:tls';
import { asCommitbusError, CommitbusError, describeError, hasCode } from '@commitbus/core';
import { REQUEST } from './Cluster';
import { unavailable } from './errors';
import { openSocket } from './openSocket';
import { ProxyChannel } from './ProxyChannel';
import { RemotingSocket } from './RemotingSocket';
import { type Host, hostText, type Settings } from './resolveSettings';

const DIAL_TIMEOUT_MS = 9000;
const MIN_HOST_TIMEOUT_MS = 3000;
const PROBE_TIMEOUT_MS = 1500;

async function withTlsFiles(settings: Settings): Promise<Settings> {
  if (!settings.tls) return settings;
  try {
    const tls = { ...settings.tls };
    for (const name of ['ca', 'cert', 'key'] as const) {
      const path = settings.tlsFiles[name];
      if (path !== undefined) tls[name] ??= await readFile(path);
    }
    createSecureContext(tls);
    return { ...settings, tls };
  } catch (error) {
    throw asCommitbusError(error, 'INVALID_OPTION', "Cannot use RocketMQ's TLS settings");
  }
}

async function dialHost(at: Host, settings: Settings, timeoutMs: number): Promise<ProxyChannel> {
  const deadline = performance.now() + timeoutMs;
  // gRPC can neither abandon a TCP connect nor say why one failed, so a plain socket goes first.
  const scout = await openSocket('proxy', at, settings.tls, timeoutMs);
  scout.destroy();
  const channel = new ProxyChannel(at, settings);
  try {
    await channel.ping(Math.max(1, deadline - performance.now()));
    return channel;
  } catch (error) {
    channel.close();
    if (!hasCode(error, 'BROKER_UNAVAILABLE')) throw error;
    const absent = `No RocketMQ 5.x proxy answers at ${hostText(at)}`;
    if (performance.now() < deadline - PROBE_TIMEOUT_MS && (await speaksRemoting(at, settings))) {
      const advice = "Give the proxy's gRPC port, 8081 by default, and the name server as ?nameserver=host:9876";
      throw new CommitbusError('UNSUPPORTED', `${absent}: that is a name server, broker or remoting port. ${advice}`);
    }
    throw unavailable(`${absent}${settings.tls ? '' : ', or it needs tls=true'}. ${describeError(error)}`);
  }
}

async function speaksRemoting(at: Host, { tls }: Settings): Promise<boolean> {
  let remoting: RemotingSocket | undefined;
  try {
    remoting = new RemotingSocket(await openSocket('server', at, tls, PROBE_TIMEOUT_MS), 'server', undefined);
    await remoting.request(PROBE_TIMEOUT_MS, REQUEST.clusters);
    return true;
  } catch {
    return false;
  } finally {
    remoting?.close();
  }
}

/** Tries the proxies in turn, and next time goes on from where it stopped. */
export class Dialer {
  readonly #settings: Settings;
  #next = 0;

  constructor(settings: Settings) {
    this.#settings = settings;
  }

  async dial(): Promise<ProxyChannel> {
    const settings = await withTlsFiles(this.#settings);
    const { proxies } = settings;
    const timeoutMs = Math.max(MIN_HOST_TIMEOUT_MS, DIAL_TIMEOUT_MS / proxies.length);
    const lastStart = performance.now() + DIAL_TIMEOUT_MS - timeoutMs + PROBE_TIMEOUT_MS;
    const first = this.#next;
    for (let tried = 1; ; tried++) {
      this.#next = (first + tried) % proxies.length;
      try {
        return await dialHost(proxies[(first + tried - 1) % proxies.length] as Host, settings, timeoutMs);
      } catch (error) {
        const spent = tried === proxies.length || performance.now() > lastStart;
        if (spent || !hasCode(error, 'BROKER_UNAVAILABLE')) throw error;
      }
    }
  }
}
