import type { Publisher, PublishOptions } from '@commitbus/core';
import { item } from './samples';

/** Publishes one small message for each id, in one call. */
export async function send(
  publisher: Publisher,
  topic: string,
  ids: string | readonly string[],
  options: PublishOptions = {},
): Promise<void> {
  await publisher.publishAll(
    topic,
    [ids].flat().map((id) => ({ ...item(id), ...options })),
  );
}
