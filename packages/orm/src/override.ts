/** Puts `value` in place of a member of one object. Gives the function that puts the old one back. */
export function override(target: object, name: string, value: unknown): () => void {
  const own = Object.getOwnPropertyDescriptor(target, name);
  Object.defineProperty(target, name, { value, configurable: true, writable: true });
  return () => (own ? Object.defineProperty(target, name, own) : Reflect.deleteProperty(target, name));
}
