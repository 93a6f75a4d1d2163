import type { Instance } from './instance';
import type { Cluster, ProxyRoute, ServiceOptions, Settings } from './types';

export interface Endpoint {
  url: string;
  proxyRoute?: ProxyRoute;
  cluster?: Cluster;
}

export interface Recipe {
  /** The server refuses to run as root. */
  unprivileged?: boolean;
  /** Runs on every start: installs what is missing, writes the files, and starts the processes. */
  start(instance: Instance, options: ServiceOptions): Promise<Endpoint>;
}

/** The name of the admin account, and of the database where there is one. */
export const ACCOUNT = 'commitbus';

/** An endpoint whose clients stay on the address that they were given. */
export function directEndpoint(url: string): Endpoint {
  return { url, proxyRoute: { listenPort: 0, targetPort: Number(new URL(url).port) } };
}

export function settingLines(settings: Settings, separator = '='): string {
  return Object.entries(settings)
    .map(([key, value]) => `${key}${separator}${value}\n`)
    .join('');
}

export function settingFlags(settings: Settings): string[] {
  return Object.entries(settings).map(([key, value]) => `--${key}=${value}`);
}
