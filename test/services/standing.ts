import { existsSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { boot } from './boot';
import { createInstanceFolder, instanceFolders } from './folders';
import { Instance } from './instance';
import type { ServiceName } from './types';

interface Entry {
  folder: string;
  /** Set by the first start that succeeds. */
  url?: string;
  /** False while a start is under way, and after one that was interrupted. */
  ready: boolean;
}

/** The command line's instances, which stay until `down`. The caller holds the lock on `stateFolder`. */
export class StandingServices {
  constructor(private readonly stateFolder: string) {}

  async up(name: ServiceName): Promise<string> {
    const entry = this.read(name) ?? { folder: createInstanceFolder(name), ready: false };
    const instance = new Instance(entry.folder);
    if (entry.url && entry.ready && instance.running) return entry.url;
    this.write(name, { ...entry, ready: false });
    const options = name === 'pgbouncer' ? { upstream: { url: await this.up('postgres') } } : {};
    const { url } = await boot(name, instance, options);
    this.write(name, { ...entry, url, ready: true });
    return url;
  }

  async kill(name: ServiceName): Promise<void> {
    const entry = this.read(name);
    if (entry) await new Instance(entry.folder).kill();
  }

  async down(name: ServiceName): Promise<void> {
    const entry = this.read(name);
    if (entry) await new Instance(entry.folder).destroy();
    rmSync(this.file(name), { force: true });
  }

  url(name: ServiceName): string {
    const url = this.read(name)?.url;
    if (!url) throw new Error(`${name} is not up. Run: npm run services -- up ${name}`);
    return url;
  }

  private file(name: ServiceName): string {
    return join(this.stateFolder, `${name}.json`);
  }

  private read(name: ServiceName): Entry | undefined {
    if (!existsSync(this.file(name))) return undefined;
    const entry: Entry = JSON.parse(readFileSync(this.file(name), 'utf8'));
    return instanceFolders().includes(entry.folder) ? entry : undefined;
  }

  private write(name: ServiceName, entry: Entry): void {
    writeFileSync(this.file(name), JSON.stringify(entry), { mode: 0o600 });
  }
}
