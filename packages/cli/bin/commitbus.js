#!/usr/bin/env node
// Not a build product: npm links a command only if its file exists when it installs.
import { main } from '../dist/index.js';

// A reader such as `head` may leave before the output ends.
process.stdout.on('error', (error) => {
  if (error.code !== 'EPIPE') throw error;
});
process.exitCode = await main(process.argv.slice(2));
