export type { KafkaOptions } from './KafkaOptions';
export { kafka, kafka as createBroker } from './kafka';
