import type { SecureContextOptions } from 'node:tls';

/** A field overrides the same setting in `url`. */
export interface RocketmqOptions {
  /** `rocketmq://user:password@proxy:port,proxy:port?nameserver=host:port,host:port` */
  url?: string;
  /** 5.x proxies of one cluster, each as `host` or `host:port`. Default: `localhost:8081`. */
  hosts?: string[];
  /** Each as `host` or `host:port`. Needed unless the bus has `provision: false`. */
  nameservers?: string[];
  /** Where topics are created. Needed only if the name servers know several clusters. */
  cluster?: string;
  /** The access key. */
  username?: string;
  /** The access secret. */
  password?: string;
  /** True, or Node's TLS options, such as `ca`, `cert` and `key`. */
  tls?: boolean | (SecureContextOptions & { servername?: string; rejectUnauthorized?: boolean });
  /** False if only the proxy has TLS, and not the name servers and brokers. */
  adminTls?: boolean;
  /** rocketmq-client-nodejs's own. `requestTimeout` is in milliseconds and defaults to 10,000. */
  clientOptions?: { namespace?: string; requestTimeout?: number; securityToken?: string };
  /** grpc-js's own, such as `grpc.keepalive_time_ms`. */
  channelOptions?: Record<string, string | number>;
}
