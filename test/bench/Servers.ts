import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import {
  type FaultProxy,
  type Service,
  type ServiceName,
  type ServiceOptions,
  startFaultProxy,
  startService,
} from '../services';

const FULL_JIT = { jvmFlags: ['-XX:TieredStopAtLevel=4'] };
const OPTIONS: Partial<Record<ServiceName, ServiceOptions>> = {
  // pg-transactional-outbox needs logical replication.
  postgres: { settings: { wal_level: 'logical' } },
  // A backlog of 100,000 messages overflows the small heap that the tests give it.
  activemq: { jvmFlags: [...FULL_JIT.jvmFlags, '-Xmx2g'] },
  kafka: FULL_JIT,
  rocketmq: FULL_JIT,
};

/** The servers of one comparison. They are new each time, so that none pays for what an earlier one left. */
export class Servers {
  readonly #services: Service[] = [];
  readonly #proxies: FaultProxy[] = [];
  readonly #folder = mkdtempSync(join(tmpdir(), 'commitbus-bench-'));

  async start(name: ServiceName | 'sqlite', delayMs?: number): Promise<string> {
    if (name === 'sqlite') return `sqlite:${join(this.#folder, 'bench.db')}`;
    const service = await startService(name, OPTIONS[name]);
    this.#services.push(service);
    if (!delayMs) return service.url;
    const proxy = await startFaultProxy(service);
    this.#proxies.push(proxy);
    proxy.delay(delayMs);
    return proxy.url;
  }

  async dispose(): Promise<void> {
    await Promise.all(this.#proxies.map((proxy) => proxy.close()));
    await Promise.all(this.#services.map((service) => service.dispose()));
    rmSync(this.#folder, { recursive: true });
  }
}
