import type { Recipe } from '../recipe';
import type { ServiceName } from '../types';
import { activemq } from './activemq';
import { kafka } from './kafka';
import { kafkaCluster } from './kafka-cluster';
import { mysql } from './mysql';
import { pgbouncer } from './pgbouncer';
import { postgres } from './postgres';
import { rabbitmq } from './rabbitmq';
import { rabbitmqCluster } from './rabbitmq-cluster';
import { redis } from './redis';
import { rocketmq } from './rocketmq';

export const RECIPES: Record<ServiceName, Recipe> = {
  postgres,
  rabbitmq,
  kafka,
  rocketmq,
  activemq,
  mysql,
  redis,
  pgbouncer,
  'rabbitmq-cluster': rabbitmqCluster,
  'kafka-cluster': kafkaCluster,
};
