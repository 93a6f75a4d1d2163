import type { Check } from '../Case';
import { ensure, refused, same } from '../harness/checks';
import { send } from '../harness/send';

export const closing: Check[] = [
  {
    name: 'close waits for a running handler, and later calls are refused',
    async run(t) {
      const finish = t.gate();
      const { bus, probe } = await t.listening({ timeout: '10m' }, () => finish.opened);
      await send(bus, t.topic, 'a');
      await t.until('the handler to start', () => probe.calls.length > 0);
      const handledAtClose = bus.close({ timeout: '5m' }).then(() => probe.ids);
      await t.sleep(200);
      finish.open();
      same('Handled when close resolved', await handledAtClose, ['a']);
      ensure(!probe.calls[0]?.message.signal.aborted, 'The handler was aborted before the deadline');
      await refused('A publish', () => bus.publish(t.topic, 1), 'CLOSED');
      await refused('A subscribe', () => t.listen(bus), 'CLOSED');
      await (await t.listening()).probe.receivesOnly([]);
    },
  },
  {
    name: 'the process exits after a close with one handler hanging and one message in backoff',
    needs: ['processes'],
    async run(t) {
      const options = { ...t.blocking, retry: { backoff: '30m', maxBackoff: '30m' } };
      const worker = await t.worker('consume', { options, mishaps: { failing: 'fail', hanging: 'hang' } });
      const bus = await t.bus();
      await send(bus, t.topic, 'delayed', t.hasStore ? { delay: '1h' } : {});
      await send(bus, t.topic, ['failing', 'hanging']);
      await worker.says('began', 'failing');
      await worker.says('began', 'hanging');
      await worker.says('failed');
      await worker.close();
    },
  },
  {
    name: 'the process exits after a close inside a handler',
    needs: ['processes'],
    async run(t) {
      const worker = await t.worker('consume', { mishaps: { last: 'close' } });
      await send(await t.bus(), t.topic, 'last');
      await worker.says('ended', 'last');
      await worker.close();
    },
  },
  ...(['connect', 'backoff'] as const).map(
    (closesIn): Check => ({
      name: `the process exits after a close ${closesIn === 'connect' ? 'during a connect' : 'between connects'}`,
      needs: ['processes'],
      async run(t) {
        await (await t.worker('reconnect', { closesIn })).close();
      },
    }),
  ),
  ...(['broker', 'store'] as const).map(
    (server): Check => ({
      name: `the process exits after a close while the ${server} is silent`,
      needs: [`${server}-proxy`, 'processes'],
      async run(t) {
        const proxy = await t.proxy(server);
        const worker = await t.worker('churn');
        await worker.says('ended');
        proxy.blackhole();
        // Long enough for a publish to be under way, and too short for the silence to be noticed.
        await t.sleep(300);
        await worker.close();
      },
    }),
  ),
];
