import { fileURLToPath } from 'node:url';
import { javaLauncher } from '../java';
import { HOST } from '../ports';
import { directEndpoint, type Recipe, settingLines } from '../recipe';

const LAUNCHER = fileURLToPath(new URL('ActiveMqBroker.java', import.meta.url));

export const activemq: Recipe = {
  async start(instance, options) {
    const java = await javaLauncher('activemq', options);
    const url = `stomp://${HOST}:${await instance.port('client')}`;
    const connectors = [url, `tcp://${HOST}:${await instance.port('openwire')}`];
    // Settings that name a key store get a TLS listener too, on `ports.tls`.
    if (options.settings?.['javax.net.ssl.keyStore']) {
      connectors.push(`stomp+ssl://${HOST}:${await instance.port('tls')}?transport.needClientAuth=true`);
    }
    const settings = {
      dataDirectory: instance.path('data'),
      useJmx: false,
      schedulerSupport: true,
      ...options.settings,
    };
    const config = instance.write('broker.properties', settingLines(settings));
    await instance.serve(
      { label: 'activemq', argv: java(['-Xmx384m'], LAUNCHER, config, ...connectors) },
      { log: /ActiveMQ is ready/ },
    );
    return directEndpoint(url);
  },
};
