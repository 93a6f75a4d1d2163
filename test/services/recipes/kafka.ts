import { createHash } from 'node:crypto';
import { javaLauncher } from '../java';
import { HOST } from '../ports';
import { type Recipe, settingLines } from '../recipe';

const SINGLE_NODE = {
  'process.roles': 'broker,controller',
  'node.id': 1,
  'offsets.topic.replication.factor': 1,
  'transaction.state.log.replication.factor': 1,
  'transaction.state.log.min.isr': 1,
};

const SMALL = {
  'offsets.topic.num.partitions': 1,
  'transaction.state.log.num.partitions': 1,
  'log.cleaner.dedupe.buffer.size': 8 * 2 ** 20,
  'log.segment.bytes': 16 * 2 ** 20,
  'log.index.size.max.bytes': 2 ** 20,
};

const SHORT_TIMERS = {
  'group.initial.rebalance.delay.ms': 0,
  'group.min.session.timeout.ms': 1000,
  // A restarted broker waits for the session of the killed one to expire.
  'broker.session.timeout.ms': 2000,
  'broker.heartbeat.interval.ms': 500,
};

const SECURED = [
  { label: 'sasl', protocol: 'SASL_PLAINTEXT', setting: 'sasl.enabled.mechanisms' },
  { label: 'tls', protocol: 'SASL_SSL', setting: 'ssl.keystore.location' },
];

export const kafka: Recipe = {
  async start(instance, options) {
    const java = await javaLauncher('kafka', options);
    const port = await instance.port('client');
    const controllerPort = await instance.port('controller');
    const proxyRoute = { listenPort: await instance.port('proxy'), targetPort: await instance.port('proxied') };

    // Clients move to the address that their listener advertises, so the fault proxy needs a listener of its own.
    const listeners = [
      { name: 'PLAINTEXT', protocol: 'PLAINTEXT', port, advertised: port },
      { name: 'PROXIED', protocol: 'PLAINTEXT', port: proxyRoute.targetPort, advertised: proxyRoute.listenPort },
      { name: 'CONTROLLER', protocol: 'PLAINTEXT', port: controllerPort, advertised: controllerPort },
    ];
    // Settings for SASL or for TLS open a listener on the port `sasl` or `tls`. The second also needs a login.
    for (const { label, protocol, setting } of SECURED) {
      if (!options.settings?.[setting]) continue;
      const port = await instance.port(label);
      listeners.push({ name: label.toUpperCase(), protocol, port, advertised: port });
    }
    const settings = {
      ...SINGLE_NODE,
      ...SMALL,
      ...SHORT_TIMERS,
      listeners: listeners.map(({ name, port }) => `${name}://${HOST}:${port}`).join(),
      'advertised.listeners': listeners.map(({ name, advertised }) => `${name}://${HOST}:${advertised}`).join(),
      'listener.security.protocol.map': listeners.map(({ name, protocol }) => `${name}:${protocol}`).join(),
      'inter.broker.listener.name': 'PLAINTEXT',
      'controller.listener.names': 'CONTROLLER',
      'controller.quorum.bootstrap.servers': `${HOST}:${controllerPort}`,
      'log.dirs': instance.path('data'),
      'auto.create.topics.enable': false,
      ...options.settings,
    };
    const config = instance.write('server.properties', settingLines(settings));

    const clusterId = createHash('sha256').update(instance.folder).digest().toString('base64url', 0, 16);
    const format = ['format', '--standalone', `--cluster-id=${clusterId}`, `--config=${config}`];
    await instance.initialise(() =>
      instance.run({ label: 'format', argv: java(['-Xmx256m'], 'kafka.tools.StorageTool', ...format) }),
    );
    await instance.serve(
      { label: 'kafka', argv: java(['-Xmx512m'], 'kafka.Kafka', config) },
      { log: /Kafka Server started/ },
    );
    return { url: `kafka://${HOST}:${port}`, proxyRoute };
  },
};
