import { once } from 'node:events';
import { createServer, type Server } from 'node:http';
import type { Bus } from '@commitbus/core';
import { wholeNumber } from './readArguments';

/** Anyone who can reach the port may ask, so the answer is only a status code. */
export async function serveHealth(bus: Bus, address: string): Promise<Server> {
  const at = address.lastIndexOf(':');
  const port = wholeNumber('--health', address.slice(at + 1), 0);
  const host = at > 0 ? address.slice(0, at).replace(/^\[|\]$/g, '') : '127.0.0.1';
  const server = createServer(async (_request, response) => {
    const health = await bus.health().catch(() => undefined);
    response.writeHead(health?.healthy ? 200 : 503, { connection: 'close' }).end();
  });
  await once(server.listen(port, host), 'listening');
  return server;
}
