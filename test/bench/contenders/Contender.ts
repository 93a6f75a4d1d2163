import type { Database, Queryable } from '../database';

export interface Order {
  id: string;
  /** When the writer began, on the machine's monotonic clock. */
  at: number;
  padding: string;
}

export interface Setting {
  brokerUrl: string;
  storeUrl: string;
  /** New for each run: names the topic, and prefixes the tables. */
  name: string;
  bodyBytes: number;
  /** How many keys the orders are spread over, in an ordered run. */
  keys?: number;
}

export interface Service extends Setting {
  database: Database;
  /** Inserts the order, or its reservation. */
  write(db: Queryable, orders: Order[]): Promise<unknown>;
}

/** One way to get an order from the order service to the stock service. Each side runs in a process of its own. */
export interface Contender {
  producer(service: Service): Promise<(order: Order, key?: string) => Promise<unknown>>;
  consumer(service: Service): Promise<unknown>;
}
