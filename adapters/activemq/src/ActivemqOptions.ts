import type { ConnectionOptions } from 'node:tls';

/** A field overrides the same setting in `url`. */
export interface ActivemqOptions {
  /** `stomp(+ssl)://user:password@host:port,host:port?name=value` */
  url?: string;
  /** A broker and its standbys, each as `host` or `host:port`. Default: `localhost`. */
  hosts?: string[];
  username?: string;
  password?: string;
  /** True, or Node's TLS options, such as `ca`, `cert` and `key`. */
  tls?: boolean | ConnectionOptions;
  /** Milliseconds between heart-beats. Either side gives up after five to ten silent ones. Default: 1000. */
  heartbeat?: number;
  /** Extra headers of the CONNECT frame. A `client-id` gets a suffix, as each connection needs its own. */
  connectHeaders?: Record<string, string>;
  /** stompit's own. */
  clientOptions?: ClientOptions;
}

export interface ClientOptions {
  heartbeatDelayMargin?: number;
  heartbeatOutputMargin?: number;
  maxLineLength?: number;
  maxHeaders?: number;
}
