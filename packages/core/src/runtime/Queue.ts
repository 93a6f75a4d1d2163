/** First in, first out, in constant time: `Array.shift` copies a long array. */
export class Queue<T> {
  #incoming: T[] = [];
  #outgoing: T[] = [];

  get size(): number {
    return this.#incoming.length + this.#outgoing.length;
  }

  get first(): T | undefined {
    return this.#outgoing.at(-1) ?? this.#incoming[0];
  }

  push(item: T): void {
    this.#incoming.push(item);
  }

  unshift(item: T): void {
    this.#outgoing.push(item);
  }

  shift(): T | undefined {
    if (this.#outgoing.length === 0) [this.#outgoing, this.#incoming] = [this.#incoming.reverse(), this.#outgoing];
    return this.#outgoing.pop();
  }
}
