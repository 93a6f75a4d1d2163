import { NODES, nodeOf, startCluster } from '../cluster';
import type { Command } from '../instance';
import { HOST } from '../ports';
import type { Endpoint, Recipe } from '../recipe';
import { kafka } from './kafka';

const REPLICATED = {
  'default.replication.factor': 3,
  'min.insync.replicas': 2,
  'offsets.topic.replication.factor': 3,
  'transaction.state.log.replication.factor': 3,
  'transaction.state.log.min.isr': 2,
  // On a busy machine, a shorter session would fence live nodes.
  'broker.session.timeout.ms': 4000,
};

/** The voters are listed in the settings, so no node is formatted as the only one. */
function asVoter({ argv: [program, ...args], ...rest }: Command): Command {
  return { ...rest, argv: [program, ...args.filter((arg) => arg !== '--standalone')] };
}

export const kafkaCluster: Recipe = {
  async start(instance, options) {
    const addresses = (label: string): Promise<string[]> =>
      Promise.all(NODES.map(async (node) => `${HOST}:${await instance.port(`${label}${node}`)}`));
    const controllers = await addresses('controller');
    const quorum = {
      'controller.quorum.voters': controllers.map((address, index) => `${NODES[index]}@${address}`).join(),
      'controller.quorum.bootstrap.servers': '',
    };
    const startNode = (node: number): Promise<Endpoint> => {
      const settings = { ...REPLICATED, ...quorum, 'node.id': node, ...options.settings };
      return kafka.start(nodeOf(instance, node, asVoter), { ...options, settings });
    };

    return startCluster(instance, {
      label: 'kafka',
      startNodes: () => Promise.all(NODES.map(startNode)),
      async leaders() {
        const { Kafka, logLevel } = (await import('kafkajs')).default;
        const brokers = await addresses('client');
        const admin = new Kafka({ brokers, logLevel: logLevel.NOTHING, connectionTimeout: 10_000 }).admin();
        await admin.connect();
        const { topics } = await admin.fetchTopicMetadata().finally(() => admin.disconnect());
        return topics.flatMap(({ partitions }) => partitions.map(({ leader }) => leader));
      },
    });
  },
};
