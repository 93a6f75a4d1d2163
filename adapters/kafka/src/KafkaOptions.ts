import type { ConnectionOptions } from 'node:tls';
import type { ConsumerConfig, KafkaConfig } from 'kafkajs';

/** A field overrides the same setting in `url`. */
export interface KafkaOptions {
  /** `kafka://user:password@host:port,host:port?name=value` */
  url?: string;
  /** Bootstrap servers, each as `host` or `host:port`. Default: `localhost`. */
  hosts?: string[];
  username?: string;
  password?: string;
  /** How `username` and `password` log in. Default: `plain`. */
  mechanism?: 'plain' | 'scram-sha-256' | 'scram-sha-512';
  /** True, or Node's TLS options, such as `ca`, `cert` and `key`. */
  tls?: boolean | ConnectionOptions;
  /** Of new topics, and so the most members of a group that get work. Default: 8. */
  partitions?: number;
  /** Of new topics. Default: 3, or as many as the cluster has brokers. */
  replicationFactor?: number;
  /** Settings of new topics, under Kafka's names, such as `retention.ms`. */
  topicConfig?: Record<string, string | number | boolean>;
  /** kafkajs's own. `sasl` is for OAUTHBEARER and custom mechanisms. */
  client?: Pick<
    KafkaConfig,
    'clientId' | 'sasl' | 'socketFactory' | 'connectionTimeout' | 'requestTimeout' | 'reauthenticationThreshold'
  >;
  /** As in kafkajs. */
  consumer?: Pick<
    ConsumerConfig,
    'sessionTimeout' | 'heartbeatInterval' | 'rebalanceTimeout' | 'maxBytesPerPartition' | 'readUncommitted'
  >;
}
