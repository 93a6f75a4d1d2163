import pg from 'pg';
import type { Wire } from './Batch';

interface QueryInternals {
  submit(connection: pg.Connection): Error | null;
  handleCommandComplete(message: unknown, connection: unknown): void;
}

const Query = pg.Query as unknown as new (config: unknown, values: unknown, callback: unknown) => QueryInternals;

/** The user's first query, with BEGIN ahead of it in the same write, which saves a round trip. */
export class OpeningQuery extends Query {
  begun = false;

  /** pg would take the reply to our Parse for that of a named statement, and cursors read replies by themselves. */
  static fits([config, values, callback]: unknown[]): boolean {
    const { text, name, submit, rows, callback: own, query_timeout } = Object(config) as Record<string, unknown>;
    const plain =
      typeof config === 'string' || (typeof text === 'string' && !(name || submit || rows || own || query_timeout));
    return plain && (values === undefined || Array.isArray(values)) && callback === undefined;
  }

  override submit(connection: pg.Connection): Error | null {
    const wire = connection as unknown as Wire;
    wire.stream.cork();
    wire.parse({ text: 'begin' });
    wire.bind({});
    wire.execute({});
    const error = super.submit(connection);
    wire.stream.uncork();
    return error;
  }

  override handleCommandComplete(message: unknown, connection: unknown): void {
    if (this.begun) super.handleCommandComplete(message, connection);
    this.begun = true;
  }
}
