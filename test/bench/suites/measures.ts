import type { Measure } from '../comparison';
import type { ContenderName } from '../contenders';
import type { Variant } from '../contenders/Contender';
import { orderToStock } from '../workloads/orderToStock';
import type { Style } from '../workloads/publisher';
import { drain, inPublisher } from '../workloads/publishing';

export const shopRate =
  (contender: ContenderName, variant: Variant = {}, count = 5000): Measure =>
  async (parts) =>
    (await orderToStock(contender, { ...parts, ...variant }, { count, warmUp: count * 0.8 })).perSecond;

export const publishRate =
  (client: 'raw' | 'storeless', style: Style, count: number): Measure =>
  (parts) =>
    inPublisher((child) => child.call(client, parts, style, count));

export const drainRate =
  (count: number, delay?: number): Measure =>
  async (parts) =>
    (await drain(parts, count, delay)).perSecond;

/** Lets a second row report another figure of the run that the first has made. */
export function shared<T>(
  run: (...parts: Parameters<Measure>) => Promise<T>,
): (pick: (result: T) => number) => Measure {
  let result: Promise<T> | undefined;
  return (pick) => async (parts) => {
    result ??= run(parts);
    return pick(await result);
  };
}
