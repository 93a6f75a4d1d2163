// What a snippet in the manual may use without introducing it.
declare const createBus: typeof import('@commitbus/core').createBus;
declare const topic: typeof import('@commitbus/core').topic;
declare const hasCode: typeof import('@commitbus/core').hasCode;
declare const localWork: typeof import('@commitbus/core').localWork;
declare const postgres: typeof import('@commitbus/postgres').postgres;
declare const sqlite: typeof import('@commitbus/sqlite').sqlite;
declare const z: typeof import('zod').z;

declare const pool: import('pg').Pool;
declare const ledgerPool: import('pg').Pool;
declare const bus: import('@commitbus/core').Bus<import('pg').PoolClient, import('pg').ClientBase>;
declare const order: { id: string; total: number };
declare const orders: import('@commitbus/core').Topic<typeof order>;
declare const mailUrl: string;
declare const payments: {
  pay(id: string): Promise<void>;
  settle(id: string): Promise<import('@commitbus/core').Verdict>;
};
declare function startMyBroker(): Promise<{ url: string } & Record<'kill' | 'start' | 'stop', () => Promise<void>>>;
declare function isOperator(request: object): boolean;
declare const client: import('knex').Knex;
declare const db: import('better-sqlite3').Database;
declare const insertOrder: import('better-sqlite3').Statement;
