export { metrics, observeBacklog } from './metrics';
export { tracing } from './tracing';
