/** The same object, except that each use of it calls `assertOpen` first. */
export function revocable<T extends object>(target: T, assertOpen: () => void): T {
  return new Proxy(target, {
    get(_target, name) {
      const value = Reflect.get(target, name);
      // `await` asks for `then`, and loggers for symbols.
      if (value === undefined || typeof name === 'symbol' || name === 'constructor') return value;
      assertOpen();
      return typeof value === 'function' ? value.bind(target) : value;
    },
    apply(_target, self, args) {
      assertOpen();
      return Reflect.apply(target as () => unknown, self, args);
    },
  });
}
