import { unescape as percentDecode } from 'node:querystring';

const PASSWORD = /:\/\/[^:/]*:(.+)@/s;
const SECRET_PARAMETER = /[?&][^=&]*(?:pass|secret|token|credential)[^=&]*=([^&]+)/gi;

/** Takes the secrets of the URLs it was shown out of text, and with them anything that a terminal would obey. */
export class Redactor {
  readonly #secrets = new Set<string>();

  learn(source: unknown): void {
    if (typeof source !== 'string') return;
    for (const match of [PASSWORD.exec(source), ...source.matchAll(SECRET_PARAMETER)]) {
      if (match?.[1]) this.#secrets.add(match[1]).add(percentDecode(match[1]));
    }
  }

  clean(text: string): string {
    return [...this.#secrets]
      .sort((a, b) => b.length - a.length)
      .reduce((rest, secret) => rest.replaceAll(secret, '***'), text)
      .replace(/\p{Cc}+/gu, ' ');
  }
}
