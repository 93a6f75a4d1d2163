export type { ActivemqOptions } from './ActivemqOptions';
export { activemq, activemq as createBroker } from './activemq';
