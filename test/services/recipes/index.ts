import type { Recipe } from '../recipe';
import type { ServiceName } from '../types';
import { postgres } from './postgres';
import { rabbitmq } from './rabbitmq';

export const RECIPES: Partial<Record<ServiceName, Recipe>> = { postgres, rabbitmq };
