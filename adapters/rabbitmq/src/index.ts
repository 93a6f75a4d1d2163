export type { RabbitmqOptions } from './RabbitmqOptions';
export { rabbitmq, rabbitmq as createBroker } from './rabbitmq';
