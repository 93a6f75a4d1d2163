import type { Instance } from '../instance';
import { javaLauncher } from '../java';
import { HOST } from '../ports';
import { directEndpoint, type Recipe, settingLines } from '../recipe';
import type { Settings } from '../types';
import { brokerIsRegistered } from './rocketmq-registration';

const CLUSTER = 'DefaultCluster';
const PROXY_PREFIX = 'proxy.';
const READ_AND_WRITE = 6;

const MAIN_CLASSES = {
  namesrv: 'org.apache.rocketmq.namesrv.NamesrvStartup',
  broker: 'org.apache.rocketmq.broker.BrokerStartup',
  proxy: 'org.apache.rocketmq.proxy.ProxyStartup',
};

const SMALL = {
  mappedFileSizeCommitLog: 64 * 2 ** 20,
  mappedFileSizeConsumeQueue: 600_000,
  mappedFileSizeTimerLog: 10 * 2 ** 20,
  maxHashSlotNum: 10_000,
  maxIndexNum: 40_000,
};

const SHORT_TIMERS = {
  transactionTimeOut: 1000,
  transactionCheckInterval: 1000,
  // Must be well below the check interval, or settled half messages are checked again and delivered twice.
  transactionOpBatchInterval: 100,
  // Checks come thirty times as often as by default, so as many more are allowed.
  transactionCheckMax: 450,
};

/** Keys that start with `proxy.` are the gRPC proxy's, and the rest the broker's. */
function splitSettings(settings: Settings = {}): { broker: Settings; proxy: Settings } {
  const broker: Settings = {};
  const proxy: Settings = {};
  for (const [key, value] of Object.entries(settings)) {
    if (key.startsWith(PROXY_PREFIX)) proxy[key.slice(PROXY_PREFIX.length)] = value;
    else broker[key] = value;
  }
  return { broker, proxy };
}

async function writeBrokerConfig(instance: Instance, overrides: Settings): Promise<string> {
  const settings = {
    ...SMALL,
    ...SHORT_TIMERS,
    brokerClusterName: CLUSTER,
    brokerName: 'broker-a',
    brokerIP1: HOST,
    brokerIP2: HOST,
    bindAddress: HOST,
    // The broker also listens two below its port.
    listenPort: await instance.port('broker', 2),
    haListenPort: await instance.port('replication'),
    storePathRootDir: instance.path('data'),
    flushDiskType: 'SYNC_FLUSH',
    ...overrides,
  };
  return instance.write('broker.conf', settingLines(settings));
}

async function writeProxyConfig(instance: Instance, overrides: Settings): Promise<string> {
  const settings = {
    rocketMQClusterName: CLUSTER,
    grpcServerPort: await instance.port('client'),
    remotingListenPort: await instance.port('proxyRemoting'),
    localServeAddr: HOST,
    useEndpointPortFromRequest: true,
    enableRemotingLocalProxyGrpc: false,
    enablePrintJstack: false,
    // In cluster mode no check-back comes before this heartbeat.
    transactionHeartbeatPeriodSecond: 1,
    ...overrides,
  };
  return instance.write('proxy.json', JSON.stringify(settings));
}

export const rocketmq: Recipe = {
  async start(instance, options) {
    const java = await javaLauncher('rocketmq', options);
    const overrides = splitSettings(options.settings);
    const brokerConfig = await writeBrokerConfig(instance, overrides.broker);
    const proxyConfig = await writeProxyConfig(instance, overrides.proxy);
    const listenPort = await instance.port('nameserver');
    const nameserver = `${HOST}:${listenPort}`;
    const url = `rocketmq://${HOST}:${await instance.port('client')}?nameserver=${nameserver}`;

    const permission = String(overrides.broker.brokerPermission ?? READ_AND_WRITE);
    const registered = async (): Promise<boolean> =>
      brokerIsRegistered(listenPort, await instance.port('broker'), permission);
    const serve = (label: keyof typeof MAIN_CLASSES, heap: string, ...args: string[]): Promise<void> => {
      const flags = [
        `-Xmx${heap}`,
        `-Duser.home=${instance.home}`,
        '-Dtls.server.mode=disabled',
        `-Drmq.logback.configurationFile=rmq.${label}.logback.xml`,
      ];
      return instance.serve(
        { label, argv: java(flags, MAIN_CLASSES[label], ...args), env: { ROCKETMQ_HOME: instance.home } },
        { log: /boot success|startup successfully/, check: label === 'namesrv' ? undefined : registered },
      );
    };

    await serve(
      'namesrv',
      '128m',
      '-c',
      instance.write('namesrv.conf', settingLines({ bindAddress: HOST, listenPort })),
    );
    if (!options.proxied) {
      // Local mode saves a JVM, but sends clients to its own port, past any fault proxy.
      await serve('proxy', '768m', '-pm', 'local', '-n', nameserver, '-pc', proxyConfig, '-bc', brokerConfig);
      return { url };
    }
    await serve('broker', '768m', '-n', nameserver, '-c', brokerConfig);
    await serve('proxy', '384m', '-pm', 'cluster', '-n', nameserver, '-pc', proxyConfig);
    return directEndpoint(url);
  },
};
