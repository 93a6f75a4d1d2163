export { metrics } from './metrics';
export { observeBacklog } from './observeBacklog';
export { tracing } from './tracing';
