export { type CaseInfo, PROMISES, type PromiseName, titleOf } from './Case';
export { listCases } from './cases';
export type { Ledger, LedgerTable } from './ledger/Ledger';
export type { Need } from './needs';
export type { CaseResult, Report } from './Report';
export { type RunOptions, runConformance } from './run/runConformance';
export type { FaultProxy, ServerControl, Source, Target } from './Target';
