const TrueDate = Date;

export function trueNow(): number {
  return TrueDate.now();
}

/** From now on `Date` is off by `skewMs()` for all other code of this process. */
export function skewClock(skewMs: () => number): void {
  const now = (): number => trueNow() + skewMs();
  globalThis.Date = new Proxy(TrueDate, {
    construct: (target, args, newTarget) => Reflect.construct(target, args.length > 0 ? args : [now()], newTarget),
    get: (target, name) => (name === 'now' ? now : Reflect.get(target, name)),
  });
}
