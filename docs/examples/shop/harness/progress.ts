import type { Books } from './audit';
import { ORDERS } from './customers';

const WIDTH = 20;
const CLEAR_LINE = process.stdout.isTTY ? '\r\x1b[K' : '';
let shownSteps = -1;

/** Redraws one line on a terminal. Elsewhere it prints a line for each tenth of the way. */
export function showProgress({ orders, paid, expired }: Books): void {
  const done = (orders + paid + expired) / (2 * ORDERS.length);
  const bar = '#'.repeat(Math.floor(done * WIDTH)).padEnd(WIDTH, '.');
  const line = `[${bar}] placed ${orders}/${ORDERS.length}  paid ${paid}  expired ${expired}`;
  const steps = Math.floor(done * 10);
  if (process.stdout.isTTY) process.stdout.write(CLEAR_LINE + line);
  else if (steps > shownSteps) console.log(line);
  shownSteps = steps;
}

export function say(text: string): void {
  console.log(CLEAR_LINE + text);
}
