import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { instanceFolders } from './folders';

export const HOST = '127.0.0.1';
const LOWEST_PORT = 12_000;
const ATTEMPTS = 200;

async function isFree(port: number): Promise<boolean> {
  const server = createServer((socket) => socket.destroy());
  try {
    await once(server.listen(port, HOST), 'listening');
    await once(server.close(), 'close');
    return true;
  } catch {
    return false;
  }
}

export async function accepts(port: number): Promise<boolean> {
  const socket = connect(port, HOST);
  try {
    await once(socket, 'connect');
    return true;
  } catch {
    return false;
  } finally {
    socket.destroy();
  }
}

/**
 * Reserves `count` consecutive ports for as long as `folder` exists, and returns the first. They lie below the
 * kernel's ephemeral range, so no outgoing connection takes one while its server is down.
 */
export async function reservePorts(folder: string, count: number): Promise<number> {
  const firstEphemeral = Number.parseInt(readFileSync('/proc/sys/net/ipv4/ip_local_port_range', 'utf8'), 10);
  if (firstEphemeral < LOWEST_PORT + 1000) {
    throw new Error(`net.ipv4.ip_local_port_range starts at ${firstEphemeral}, which leaves no ports for servers`);
  }
  const marker = (owner: string, port: number): string => join(owner, `port-${port}`);
  for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
    const first = randomInt(LOWEST_PORT, firstEphemeral - count);
    const ports = Array.from({ length: count }, (_, index) => first + index);
    const holdsAny = (owner: string): boolean => ports.some((port) => existsSync(marker(owner, port)));
    if (holdsAny(folder)) continue;
    // Claim, then look: of two rivals for a port, at least one sees the other and backs off.
    for (const port of ports) writeFileSync(marker(folder, port), '');
    const contested = instanceFolders().some((other) => other !== folder && holdsAny(other));
    if (!contested && (await Promise.all(ports.map(isFree))).every(Boolean)) return first;
    for (const port of ports) rmSync(marker(folder, port));
  }
  throw new Error(`Found no free port between ${LOWEST_PORT} and ${firstEphemeral}`);
}
