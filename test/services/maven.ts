import { execFile } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, mkdtempSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { debianProgram } from './debian';
import { withLock } from './lock';

const COORDINATES = /^[\w.-]+:[\w.-]+:[\w.-]+$/;

function dependency(artifact: string): string {
  if (!COORDINATES.test(artifact)) throw new Error(`Expected group:artifact:version, got ${JSON.stringify(artifact)}`);
  const [group, id, version] = artifact.split(':');
  return `<dependency><groupId>${group}</groupId><artifactId>${id}</artifactId><version>${version}</version></dependency>`;
}

function pomFor(artifacts: readonly string[]): string {
  return `<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>commitbus</groupId><artifactId>jars</artifactId><version>1</version><packaging>pom</packaging>
  <dependencies>${artifacts.map(dependency).join('\n')}</dependencies>
</project>`;
}

async function download(pom: string, folder: string): Promise<void> {
  const mvn = await debianProgram('mvn', 'maven');
  const work = mkdtempSync(`${folder}-download-`);
  try {
    writeFileSync(join(work, 'pom.xml'), pom);
    const goal = ['dependency:copy-dependencies', '-DincludeScope=runtime', '-DoutputDirectory=lib'];
    await promisify(execFile)(mvn, ['--batch-mode', '--quiet', ...goal], { cwd: work }).catch((error) => {
      throw new Error(`Maven could not fetch the jars:\n${error.stdout || error.message}`);
    });
    renameSync(join(work, 'lib'), folder);
  } finally {
    rmSync(work, { recursive: true, force: true });
  }
}

/** A cached folder with the jars of these `group:artifact:version` coordinates and all that they need to run. */
export async function mavenJars(artifacts: readonly string[]): Promise<string> {
  const pom = pomFor(artifacts);
  const cache = join(homedir(), '.cache', 'commitbus', 'jars');
  const folder = join(cache, createHash('sha256').update(pom).digest('hex').slice(0, 16));
  if (existsSync(folder)) return folder;
  mkdirSync(cache, { recursive: true });
  // One lock for all folders, since Maven's local repository is not safe for concurrent runs.
  await withLock(cache, async () => {
    if (!existsSync(folder)) await download(pom, folder);
  });
  return folder;
}
