import type { RawBroker } from './RawBroker';
import { rabbitmq } from './rabbitmq';

export function openRawBroker(url: string, name: string): Promise<RawBroker> {
  return rabbitmq(url, name);
}
