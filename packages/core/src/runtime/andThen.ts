export type MaybePromise<T> = T | Promise<T>;

/** Like `then`, but stays synchronous for a plain value, as a write inside a better-sqlite3 transaction must. */
export function andThen<T, U>(value: MaybePromise<T>, next: (value: T) => MaybePromise<U>): MaybePromise<U> {
  return value instanceof Promise ? value.then(next) : next(value);
}

/** Like `Promise.all`, but stays synchronous if no value is a promise. */
export function allOf<T>(values: MaybePromise<T>[]): MaybePromise<T[]> {
  return values.some((value) => value instanceof Promise) ? Promise.all(values) : (values as T[]);
}
