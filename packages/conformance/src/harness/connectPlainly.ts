import type { Broker, BrokerConnection } from '@commitbus/core';

/** A connection for the suite's own use, which fails call by call if it is lost. */
export function connectPlainly(broker: Broker): Promise<BrokerConnection> {
  return broker.connect({ provision: true, lost() {}, warn() {} });
}
