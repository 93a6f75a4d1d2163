import { CommitbusError } from './CommitbusError';

/** Thrown by a handler to skip the remaining attempts: the message becomes a dead letter at once. */
export class PermanentError extends CommitbusError {
  override name = 'PermanentError';

  constructor(message: string, options?: ErrorOptions) {
    super('PERMANENT', message, options);
  }
}
