import { CommitbusError } from './CommitbusError';

export interface PublishOutcome {
  id: string;
  /** Absent when the broker confirmed the message. After `BROKER_UNAVAILABLE` it may have arrived all the same. */
  error?: CommitbusError;
}

/** A `publishAll` with no store, of which the broker did not confirm every message. */
export class PublishError extends CommitbusError {
  override name = 'PublishError';
  /** One for each message, in the order given. */
  readonly outcomes: PublishOutcome[];

  constructor(outcomes: PublishOutcome[]) {
    const errors = outcomes.flatMap(({ error }) => error ?? []);
    const summary = `${errors.length} of ${outcomes.length} messages were not confirmed: ${errors[0]?.message}`;
    super('PUBLISH_FAILED', summary, { cause: errors[0] });
    this.outcomes = outcomes;
  }
}
