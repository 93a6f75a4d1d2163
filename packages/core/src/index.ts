// For users.
export type * from './api/Bus';
export type * from './api/BusOptions';
export type * from './api/IdempotentConsumer';
export type * from './api/Message';
export type * from './api/Middleware';
export type * from './api/Operations';
export { type Codec, type Topic, type TopicRef, topic } from './api/Topic';
export type * from './api/Transaction';
export type * from './api/TransactionalProducer';
// For authors of adapters and stores.
export type * from './broker/Broker';
export { HostRotation } from './broker/HostRotation';
export { type Interception, interceptBroker } from './broker/interceptBroker';
export { noGroup } from './broker/noGroup';
export { physicalName } from './broker/physicalName';
export {
  isCertificateError,
  loadTls,
  resolveTls,
  type TlsSettings,
  type TlsSyntax,
  tlsParams,
  tlsTarget,
} from './broker/tls';
export { checkOptions, invalidOption, type OptionRule, quote, suggest } from './config/checks';
export { loadBroker, loadStore } from './config/loadPlugin';
export { booleanParam, parseHosts, parseServerUrl, type ServerUrl } from './config/parseServerUrl';
export { parseDuration, parseTimeout } from './config/time';
export { createBus } from './createBus';
export { CommitbusError, type ErrorCode, hasCode } from './errors/CommitbusError';
export { asCommitbusError, describeError, describeFailure } from './errors/describeError';
export { PermanentError } from './errors/PermanentError';
export { PublishError, type PublishOutcome } from './errors/PublishError';
export { type LocalWork, type LocalWorkOptions, localWork } from './half/localWork';
export { type Envelope, SHARD_COUNT, stableHash } from './message/Envelope';
export { limits } from './message/limits';
export { duplicateId } from './producer/PublishBuffer';
export { allOf, andThen, type MaybePromise } from './runtime/andThen';
export { chunk, groupBy } from './runtime/collections';
export { settledWithin, untilAborted, withDeadline } from './runtime/deadline';
export { Pending } from './runtime/Pending';
export { Queue } from './runtime/Queue';
export { Semaphore } from './runtime/Semaphore';
export type * from './store/HeldStore';
export type * from './store/InboxStore';
export type * from './store/OutboxStore';
export type * from './store/RecordStore';
export type * from './store/Store';
