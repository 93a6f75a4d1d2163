export type { RocketmqOptions } from './RocketmqOptions';
export { rocketmq, rocketmq as createBroker } from './rocketmq';
