export { type FaultProxy, startFaultProxy } from './fault-proxy';
export { startService } from './service';
export type { Service, ServiceName, ServiceOptions, Settings } from './types';
