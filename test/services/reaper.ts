// Run by the watchdog once an instance's owner is gone.
import { instanceFolders } from './folders';
import { Instance } from './instance';

const folder = instanceFolders().find((candidate) => candidate === process.argv[2]);
if (folder) await new Instance(folder).destroy();
