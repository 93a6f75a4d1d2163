/** The object with some members replaced. Its other methods and getters still run on the object itself. */
export function overriding<T extends object>(object: T, overrides: Partial<T>): T {
  return new Proxy(object, {
    get(target, name) {
      const member = Reflect.get(Object.hasOwn(overrides, name) ? overrides : target, name);
      return typeof member === 'function' ? member.bind(target) : member;
    },
  });
}
