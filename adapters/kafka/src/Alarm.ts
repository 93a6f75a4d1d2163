/** Lets a loop sleep until a time that others can bring forward. A ring while it is awake ends its next sleep. */
export class Alarm {
  #ringAt = Number.POSITIVE_INFINITY;
  #timer: NodeJS.Timeout | undefined;
  #wake: (() => void) | undefined;

  /** With no limit, it holds no timer. */
  async sleep(atMostMs = Number.POSITIVE_INFINITY): Promise<void> {
    this.#ringAt = Math.min(this.#ringAt, performance.now() + atMostMs);
    await new Promise<void>((resolve) => {
      this.#wake = resolve;
      this.#arm();
    });
    this.#wake = undefined;
    this.#ringAt = Number.POSITIVE_INFINITY;
  }

  ring(inMs = 0): void {
    const at = performance.now() + inMs;
    if (at >= this.#ringAt) return;
    this.#ringAt = at;
    this.#arm();
  }

  #arm(): void {
    clearTimeout(this.#timer);
    const leftMs = this.#ringAt - performance.now();
    if (!this.#wake || leftMs === Number.POSITIVE_INFINITY) return;
    if (leftMs <= 0) this.#wake();
    else this.#timer = setTimeout(this.#wake, Math.ceil(leftMs));
  }
}
