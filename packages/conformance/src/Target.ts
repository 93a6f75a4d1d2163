import type { Broker, Store } from '@commitbus/core';
import type { Ledger } from './ledger/Ledger';
import type { Need } from './needs';

/** A URL or an instance. A function is called once for each case, with a name that is safe in a file name. */
export type Source<T> = string | T | ((caseName: string) => string | T);

export interface ServerControl {
  /** Ends the server with no chance to flush, and resolves once it is gone. */
  kill(): Promise<void>;
  /** Starts it on the same address and data, and resolves once it is ready. */
  start(): Promise<void>;
  /** Deletes the data of a killed server. */
  wipe?(): Promise<void>;
}

export interface FaultProxy {
  /** Reaches the server through the proxy. */
  url: string;
  /** Destroys the open connections. New ones work. */
  cut(): void;
  /** Drops all traffic, and closes nothing. */
  blackhole(): void;
  /** Lets new connections through again. */
  restore(): void;
  close(): Promise<void>;
}

/** What the suite runs against. The more it gives, the fewer cases are `not-run`. */
export interface Target {
  broker: Source<Broker>;
  store?: Source<Store>;
  /** Default: the one built in for the store's name. */
  ledger?: Ledger;
  /** The file URL of a module whose `createBroker(url)`, `createStore(url)` and `ledger` replace the built-in ones. */
  plugin?: string;
  brokerServer?: ServerControl;
  storeServer?: ServerControl;
  /** The suite has one proxy of each kind open at a time, and closes it. */
  brokerProxy?(): Promise<FaultProxy>;
  storeProxy?(): Promise<FaultProxy>;
  /** Cases with these needs are `not-run`, though the target could meet them. */
  leaveOut?: readonly Need[];
  /** The longest lease or session timeout of the broker and the store, which some cases outlast. Default: 30s. */
  longestLeaseMs?: number;
  /** How many busy cases run at once, beside about as many that mostly wait. Default: 3. */
  concurrency?: number;
}
