export { type CommitbusAsyncOptions, CommitbusModule, type CommitbusOptions } from './CommitbusModule';
export { BUS, InjectBus, OnBatch, OnMessage } from './decorators';
