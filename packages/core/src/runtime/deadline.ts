/** Rejects with `timedOut()` unless the promise settles in time. The work itself goes on. */
export function withDeadline<T>(promise: Promise<T>, ms: number, timedOut: () => Error): Promise<T> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => reject(timedOut()), ms);
    promise.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}

/** Waits until the promise settles, either way, or the time is up. Gives whether it settled. */
export function settledWithin(promise: Promise<unknown>, ms: number): Promise<boolean> {
  const settled = (): boolean => true;
  return withDeadline(promise.then(settled, settled), ms, () => new Error()).catch(() => false);
}

/** Rejects with the signal's reason once it aborts. The work itself goes on. */
export function untilAborted<T>(promise: Promise<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = (): void => reject(signal.reason);
    if (signal.aborted) abort();
    signal.addEventListener('abort', abort);
    promise.then(resolve, reject).finally(() => signal.removeEventListener('abort', abort));
  });
}
