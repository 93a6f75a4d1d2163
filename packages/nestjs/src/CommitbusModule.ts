import { type Bus, type BusOptions, createBus, type MaybePromise, type Store, type Untyped } from '@commitbus/core';
import { type DynamicModule, type FactoryProvider, Logger } from '@nestjs/common';
import { BUS } from './decorators';
import { lifecycleModule } from './Lifecycle';

export type CommitbusOptions = BusOptions & { store?: string | Store<Untyped, Untyped> };

export interface CommitbusAsyncOptions extends Pick<DynamicModule, 'imports'>, Pick<FactoryProvider, 'inject'> {
  useFactory(...dependencies: Untyped[]): MaybePromise<CommitbusOptions>;
}

function nestLogger(): BusOptions['logger'] {
  const logger = new Logger('commitbus');
  return {
    info: (_fields, message) => logger.log(message),
    warn: (_fields, message) => logger.warn(message),
    error: (_fields, message) => logger.error(message),
  };
}

/** Makes one bus, which every module can inject with `@InjectBus()`. */
// biome-ignore lint/complexity/noStaticOnlyClass: Nest knows a module by its class
export class CommitbusModule {
  static forRoot(options: CommitbusOptions): DynamicModule {
    return CommitbusModule.forRootAsync({ useFactory: () => options });
  }

  static forRootAsync({ imports = [], inject, useFactory }: CommitbusAsyncOptions): DynamicModule {
    const open = async (...dependencies: unknown[]): Promise<Bus> =>
      createBus({ logger: nestLogger(), store: undefined, ...(await useFactory(...dependencies)) });
    return {
      module: CommitbusModule,
      global: true,
      imports: [...imports, lifecycleModule()],
      providers: [{ provide: BUS, inject, useFactory: open }],
      exports: [BUS],
    };
  }
}
