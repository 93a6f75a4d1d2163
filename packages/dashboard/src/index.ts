// For users.
export { type DashboardOptions, dashboard } from './dashboard';
export type { DashboardHandler, DashboardRequest } from './handler';
// For the CLI, which finds, shows and changes records in the same way.
export { ACTIONS, type OperatedBus } from './operator/actions';
export { agree } from './operator/agree';
export { readPage, search } from './operator/search';
export { detailOf } from './operator/views';
export { countOf, formatAge, formatCount, placeOf, VERBS } from './operator/words';
export type { ActionName, RecordDetail, RecordPage, RecordSummary } from './protocol';
export { type DashboardServer, type ServeOptions, serveDashboard } from './serveDashboard';
