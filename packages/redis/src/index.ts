export { type RedisStore, redis, redis as createStore } from './redis';
export { optionsFromUrl, type RedisSource, type RedisStoreOptions } from './settings';
