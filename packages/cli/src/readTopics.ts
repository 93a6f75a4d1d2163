import { readFile } from 'node:fs/promises';
import { CommitbusError, describeError, type TopicOptions } from '@commitbus/core';

/** `createBus` checks the shape. */
export async function readTopics(file: string): Promise<Record<string, TopicOptions>> {
  const bytes = await readFile(file);
  try {
    return JSON.parse(new TextDecoder('utf-8', { fatal: true }).decode(bytes));
  } catch (error) {
    throw new CommitbusError('INVALID_OPTION', `${file} is not JSON in UTF-8: ${describeError(error)}`);
  }
}
