import { CommitbusError, describeError } from '@commitbus/core';

export function describeFailure(error: unknown): string {
  return (error instanceof CommitbusError ? `${error.code}: ` : '') + describeError(error);
}
