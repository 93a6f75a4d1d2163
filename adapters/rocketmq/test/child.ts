import { once } from 'node:events';
import { createBus } from '@commitbus/core';

// Uses every kind of session, and closes once its input ends.
const bus = await createBus({ broker: process.argv[2], halfMessages: 'broker', logger: false });
await bus.halfMessages('child', { check: () => 'unknown' });
await bus.subscribe('child', { group: 'g', ordered: true }, () => console.log('handled'));
await bus.publish('child', 1);
await once(process.stdin.resume(), 'end');
await bus.close();
