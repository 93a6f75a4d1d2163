export { createTestBus, type TestBus, type TestBusOptions } from './createTestBus';
