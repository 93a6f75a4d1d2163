import { type Browser, chromium } from 'playwright-core';
import { debianProgram } from '../../../test/services/debian';

export async function launchChromium(): Promise<Browser> {
  return chromium.launch({
    executablePath: await debianProgram('chromium', 'chromium'),
    args: [
      '--disable-gpu',
      '--disable-quic',
      '--disable-background-networking',
      '--disable-component-update',
      '--disable-sync',
      '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1',
    ],
  });
}
