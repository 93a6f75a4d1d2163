import { CommitbusError, type ErrorCode } from '@commitbus/core';
import { model } from './protocol';

const { Code } = model;

/** What is wrong with the message itself, so that sending it again is no use. */
const REFUSALS: ReadonlySet<number> = new Set([
  Code.ILLEGAL_MESSAGE_GROUP,
  Code.ILLEGAL_MESSAGE_PROPERTY_KEY,
  Code.ILLEGAL_DELIVERY_TIME,
  Code.PAYLOAD_TOO_LARGE,
  Code.MESSAGE_BODY_TOO_LARGE,
  Code.REQUEST_HEADER_FIELDS_TOO_LARGE,
  Code.MESSAGE_PROPERTIES_TOO_LARGE,
]);

/** A proxy that could not look up a topic's type reports a conflict too, so that one is not final. */
const ABSENCES: ReadonlySet<number> = new Set([
  Code.TOPIC_NOT_FOUND,
  Code.CONSUMER_GROUP_NOT_FOUND,
  Code.MESSAGE_PROPERTY_CONFLICT_WITH_TYPE,
]);

function codeOf(code: number): ErrorCode {
  if (REFUSALS.has(code)) return 'BROKER_REFUSED';
  if (ABSENCES.has(code)) return 'MISSING_RESOURCE';
  if (code === Code.ILLEGAL_TOPIC || code === Code.ILLEGAL_CONSUMER_GROUP) return 'INVALID_OPTION';
  return code === Code.UNAUTHORIZED ? 'AUTH_FAILED' : 'BROKER_UNAVAILABLE';
}

export function statusError(status: model.Status | undefined, context: string): CommitbusError | undefined {
  const code = status?.getCode() ?? Code.CODE_UNSPECIFIED;
  if (code === Code.OK) return undefined;
  return new CommitbusError(codeOf(code), `${context}: RocketMQ answered ${code}, ${status?.getMessage()}`);
}

export function ensureOk(status: model.Status | undefined, context: string): void {
  const error = statusError(status, context);
  if (error) throw error;
}

/** The broker turned the request away without acting on it. */
export function isBusy(status: model.Status | undefined): boolean {
  return status?.getCode() === Code.TOO_MANY_REQUESTS;
}

export function unavailable(message: string): CommitbusError {
  return new CommitbusError('BROKER_UNAVAILABLE', message);
}
