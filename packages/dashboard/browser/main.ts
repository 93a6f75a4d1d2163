import { ask, keepToken } from './ask';
import { CHANGED } from './change';
import { byId } from './dom';
import { browse, DEAD_LETTERS, showMessages } from './messages';
import { showSample } from './overview';

const SAMPLE_EVERY_MS = 2000;
const searchBox = byId<HTMLInputElement>('text');
let wake = (): void => {};

function showOutage(reason: string): void {
  // Setting the same text again would make a screen reader repeat it.
  if (byId('outage').textContent !== reason) byId('outage').textContent = reason;
  byId('live').textContent = reason ? 'Out of date' : 'Live';
  byId('live').className = reason ? 'dead' : 'done';
}

/** One request at a time, and none while the page is hidden. */
async function sampleForever(): Promise<never> {
  for (;;) {
    if (!document.hidden) {
      try {
        showSample(await ask('status'));
        showOutage('');
      } catch (error) {
        showOutage((error as Error).message);
      }
    }
    await new Promise<void>((resolve) => {
      wake = resolve;
      setTimeout(resolve, SAMPLE_EVERY_MS);
    });
  }
}

byId('search').onsubmit = (event) => {
  event.preventDefault();
  const text = searchBox.value;
  void browse(text ? { label: `Id or key ${text}`, filter: { text } } : DEAD_LETTERS);
};
addEventListener('keydown', (event) => {
  if (event.key !== '/' || event.target === searchBox || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  searchBox.focus();
  searchBox.select();
});
// Pasting a new link over the old one changes only the fragment, which loads nothing by itself.
addEventListener('hashchange', () => location.reload());
addEventListener(CHANGED, () => wake());
document.addEventListener('visibilitychange', () => wake());

keepToken();
void showMessages();
void sampleForever();
