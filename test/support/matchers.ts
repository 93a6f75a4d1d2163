import type { ErrorCode } from '@commitbus/core';
import { expect } from 'vitest';

/** Matches an error with this code. */
export function code(expected: ErrorCode): unknown {
  return expect.objectContaining({ code: expected });
}
