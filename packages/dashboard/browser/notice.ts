import { byId } from './dom';

const SHOWN_MS = 10_000;
let timer: number | undefined;

export function notify(text: string): void {
  byId('notice').textContent = text;
  window.clearTimeout(timer);
  timer = window.setTimeout(() => byId('notice').replaceChildren(), SHOWN_MS);
}

export function notifyFailure(error: Error): void {
  if (error.name !== 'AbortError') notify(error.message);
}
