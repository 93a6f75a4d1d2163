import type { Attributes } from '@opentelemetry/api';

export const SCOPE = '@commitbus/opentelemetry';

/** By OpenTelemetry's conventions for messaging. */
export function operationAttributes(system: string, operation: string, topic: string, group?: string): Attributes {
  return {
    'messaging.system': system,
    'messaging.operation.name': operation,
    'messaging.operation.type': operation,
    'messaging.destination.name': topic,
    ...(group !== undefined && { 'messaging.consumer.group.name': group }),
  };
}

export function messageAttributes(messages: readonly { id: string }[]): Attributes {
  return messages.length === 1
    ? { 'messaging.message.id': messages[0]?.id }
    : { 'messaging.batch.message_count': messages.length };
}

export function errorType(error: unknown): string {
  return error instanceof Error ? error.name : '_OTHER';
}
