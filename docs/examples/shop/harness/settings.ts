import { join } from 'node:path';

export type ServiceName = 'order' | 'stock' | 'payment';

export interface Settings {
  brokerUrl: string;
  storeUrl(service: ServiceName): string;
}

function urlFrom(variable: string): string | undefined {
  const url = process.env[variable]?.trim() || undefined;
  if (url && /^sqlite:.*:memory:$/i.test(url)) {
    throw new Error(`${variable} is in memory, which three processes cannot share. Name a file, or leave it unset.`);
  }
  return url;
}

/** By default the broker and each service have a SQLite file of their own in `folder`. */
export function readSettings(folder: string): Settings {
  const storeUrl = urlFrom('STORE_URL');
  if (storeUrl && !/^(sqlite|postgres|postgresql|mysql|mariadb):/i.test(storeUrl)) {
    throw new Error(
      'The shop keeps its books in SQL tables, so STORE_URL must start with postgres:, mysql: or sqlite:.',
    );
  }
  return {
    brokerUrl: urlFrom('BROKER_URL') ?? `sqlite:${join(folder, 'broker.db')}`,
    storeUrl: (service) => storeUrl ?? `sqlite:${join(folder, `${service}.db`)}`,
  };
}
