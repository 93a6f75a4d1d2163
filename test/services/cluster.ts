import type { Command, Instance } from './instance';
import type { Endpoint } from './recipe';

export const NODES = [1, 2, 3];

/**
 * Lets a single server's recipe run as one node of a cluster: its ports, files and processes get the node's number,
 * except those labelled `shared`.
 */
export function nodeOf(
  instance: Instance,
  node: number,
  adapt: (command: Command) => Command,
  shared?: string,
): Instance {
  const own = (label: string): string => (label === shared ? label : `${label}${node}`);
  const ownCommand = (command: Command): Command => ({ ...adapt(command), label: own(command.label) });
  const overrides: Partial<Instance> = {
    port: (label, below) => instance.port(own(label), below),
    path: (name) => instance.path(`${node}-${name}`),
    run: (command) => instance.run(ownCommand(command)),
    serve: (command, ready) => instance.serve(ownCommand(command), ready),
  };
  return Object.assign(Object.create(instance), overrides);
}

interface ClusterParts {
  /** Of each node's process, without its number. */
  label: string;
  /** Starts the nodes that are not running. */
  startNodes(): Promise<Endpoint[]>;
  /** The node that leads each queue or partition. */
  leaders(): Promise<number[]>;
}

export async function startCluster(
  instance: Instance,
  { label, startNodes, leaders }: ClusterParts,
): Promise<Endpoint> {
  const urls = (await startNodes()).map(({ url }) => new URL(url));
  const [first] = urls as [URL];
  return {
    url: first.href.replace(first.host, urls.map(({ host }) => host).join()),
    cluster: {
      async killLeader() {
        const led = await leaders();
        const count = (node: number): number => led.filter((leader) => leader === node).length;
        const [busiest = 0] = NODES.toSorted((a, b) => count(b) - count(a));
        if (count(busiest) === 0) throw new Error(`No ${label} node leads anything`);
        await instance.kill([`${label}${busiest}`]);
      },
      rejoin: async () => void (await startNodes()),
    },
  };
}
