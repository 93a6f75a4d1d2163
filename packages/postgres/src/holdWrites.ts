interface Corkable {
  cork(): void;
  uncork(): void;
}

let held: Corkable[] = [];

function release(): void {
  const streams = held;
  held = [];
  for (const stream of streams) stream.uncork();
}

/**
 * Keeps a socket's writes until this turn of the event loop has handled all its replies. A write wakes a server
 * process, which on a shared machine takes the core, so the JavaScript of many transactions runs faster back to back.
 */
export function holdWrites(stream: Corkable): void {
  stream.cork();
  if (held.push(stream) === 1) setImmediate(release);
}
