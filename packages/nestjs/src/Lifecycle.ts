import { type Bus, CommitbusError, type Subscription } from '@commitbus/core';
import type { DynamicModule, OnApplicationBootstrap, OnApplicationShutdown, OnModuleDestroy } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { BUS, handlersOf } from './decorators';

class CommitbusLifecycleModule {}

/** A module of its own, since Nest stops global modules last. */
export function lifecycleModule(): DynamicModule {
  const useFactory = (bus: Bus, modules: ModulesContainer): Lifecycle => new Lifecycle(bus, modules);
  return {
    module: CommitbusLifecycleModule,
    providers: [{ provide: Lifecycle, inject: [BUS, ModulesContainer], useFactory }],
  };
}

/**
 * Handlers start after every other module and stop before any. The bus stays open for requests in flight, and closes
 * once the HTTP server has, ahead of other modules' `onApplicationShutdown`.
 */
class Lifecycle implements OnApplicationBootstrap, OnModuleDestroy, OnApplicationShutdown {
  readonly #bus: Bus;
  readonly #modules: ModulesContainer;
  readonly #subscriptions: Subscription[] = [];

  constructor(bus: Bus, modules: ModulesContainer) {
    this.#bus = bus;
    this.#modules = modules;
    // Nest starts modules by falling distance from the root, and stops them in reverse. It has no other way to be last.
    for (const module of modules.values()) {
      if (module.metatype === CommitbusLifecycleModule) module.distance = -1;
    }
  }

  async onApplicationBootstrap(): Promise<void> {
    try {
      for (const instance of this.#handlerInstances()) {
        for (const { method, kind, topic, options } of handlersOf(instance)) {
          const handler = Reflect.get(instance, method).bind(instance);
          this.#subscriptions.push(await (this.#bus[kind] as Bus['subscribeBatch'])(topic, options, handler));
        }
      }
    } catch (error) {
      await this.#bus.close();
      throw error;
    }
  }

  async onModuleDestroy(): Promise<void> {
    await Promise.all(this.#subscriptions.map((subscription) => subscription.close()));
  }

  onApplicationShutdown(): Promise<void> {
    return this.#bus.close();
  }

  #handlerInstances(): Set<object> {
    const wrappers = [...this.#modules.values()]
      .flatMap((module) => [...module.providers.values(), ...module.controllers.values()])
      .filter(({ instance, metatype }) => handlersOf(instance ?? metatype?.prototype).length > 0);
    const scoped = wrappers.find((wrapper) => wrapper.isTransient || !wrapper.isDependencyTreeStatic());
    if (scoped) {
      const message = `${scoped.name} has message handlers, so it must be a singleton, not request-scoped or transient`;
      throw new CommitbusError('UNSUPPORTED', message);
    }
    return new Set(wrappers.map(({ instance }) => instance as object));
  }
}
