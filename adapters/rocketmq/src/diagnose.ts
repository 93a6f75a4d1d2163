import type { Finding } from '@commitbus/core';
import type { Cluster } from './Cluster';
import { hostText } from './resolveSettings';

function findings(broker: string, config: string): Finding[] {
  const setting = (name: string): string | undefined => new RegExp(`^${name}=(.*)$`, 'm').exec(config)?.[1];
  const rules: [boolean, Finding['severity'], string][] = [
    [
      setting('flushDiskType') === 'ASYNC_FLUSH',
      'danger',
      'confirms messages before they are on disk. Set flushDiskType=SYNC_FLUSH',
    ],
    [setting('timerWheelEnable') === 'false', 'danger', 'cannot deliver messages. Set timerWheelEnable=true'],
    [true, 'note', `deletes messages after ${setting('fileReservedTime')} hours, read or not (fileReservedTime)`],
  ];
  return rules
    .filter(([applies]) => applies)
    .map(([, severity, text]) => ({ severity, message: `The RocketMQ broker at ${broker} ${text}.` }));
}

export async function diagnose(cluster: Cluster): Promise<Finding[]> {
  const each = (await cluster.masters()).map(async (broker) =>
    findings(hostText(broker), (await cluster.call(broker, 'brokerConfig', {})).body),
  );
  return (await Promise.all(each)).flat();
}
