#!/usr/bin/env node
// Not a build product: npm links a command only if its file exists when it installs.
import { main } from '../dist/index.js';

process.exitCode = await main(process.argv.slice(2));
