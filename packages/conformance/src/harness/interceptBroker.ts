import type {
  Broker,
  BrokerConnection,
  BrokerContext,
  BrokerGroup,
  BrokerTopic,
  ConsumeRequest,
  OutgoingMessage,
  SendResult,
} from '@commitbus/core';

export interface Interception {
  /** Called before each connect, which it fails by throwing. */
  connecting?(context: BrokerContext): void;
  provisioning?(topic: BrokerTopic, groups: BrokerGroup[]): void;
  send?(messages: OutgoingMessage[], next: BrokerConnection['send']): Promise<SendResult[]>;
  /** Gives the request that the broker gets. */
  consume?(request: ConsumeRequest): ConsumeRequest;
}

/** The real broker, with hooks to watch or disturb what passes. */
export function interceptBroker(broker: Broker, hooks: Interception): Broker {
  return {
    name: broker.name,
    capabilities: broker.capabilities,
    carriesHeader: (name, value) => broker.carriesHeader(name, value),
    async connect(context) {
      hooks.connecting?.(context);
      const inner = await broker.connect(context);
      const send: BrokerConnection['send'] = (messages) => inner.send(messages);
      return {
        provision(topic, groups) {
          hooks.provisioning?.(topic, groups);
          return inner.provision(topic, groups);
        },
        send: (messages) => hooks.send?.(messages, send) ?? send(messages),
        sendAtomic: inner.sendAtomic?.bind(inner),
        consume: (request) => inner.consume(hooks.consume?.(request) ?? request),
        halfMessages: inner.halfMessages?.bind(inner),
        remove: (topic, groups) => inner.remove(topic, groups),
        close: () => inner.close(),
      };
    },
  };
}

/**
 * Keeps from the broker each message for which `answer` gives a result, which may be a false confirmation. As the
 * contract demands, the later messages of its key in that send share its fate.
 */
export function withhold(answer: (message: OutgoingMessage) => { result: SendResult } | undefined): Interception {
  return {
    async send(messages, next) {
      const byKey = new Map<string, { result: SendResult }>();
      const answers = messages.map((message) => {
        const lane = message.key === undefined ? undefined : `${message.topic.name} ${message.key}`;
        const given = (lane && byKey.get(lane)) || answer(message);
        if (lane && given) byKey.set(lane, given);
        return given;
      });
      const passed = messages.filter((_, index) => !answers[index]);
      const results = passed.length > 0 ? (await next(passed)).toReversed() : [];
      return answers.map((given) => (given ? given.result : results.pop()));
    },
  };
}
