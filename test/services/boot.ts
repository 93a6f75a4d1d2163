import type { Instance } from './instance';
import type { Endpoint } from './recipe';
import { RECIPES } from './recipes';
import type { ServiceName, ServiceOptions } from './types';

/** Starts a server in a stopped instance. If that fails, nothing of it stays running. */
export async function boot(name: ServiceName, instance: Instance, options: ServiceOptions): Promise<Endpoint> {
  const recipe = RECIPES[name];
  await instance.kill();
  instance.prepareHome(recipe.unprivileged ?? false);
  try {
    return await recipe.start(instance, options);
  } catch (error) {
    await instance.kill();
    throw error;
  }
}
