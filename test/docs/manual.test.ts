import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import ts from 'typescript';
import { expect, test } from 'vitest';

const root = resolve(import.meta.dirname, '../..');
const docs = readdirSync(join(root, 'docs'), { recursive: true }).filter((path) => path.endsWith('.md'));
const pages = ['README.md', 'CONTRIBUTING.md', ...docs.map((path) => join('docs', path))].map((path) => ({
  path: join(root, path),
  text: readFileSync(join(root, path), 'utf8'),
}));

test('every TypeScript snippet type-checks', { timeout: 240_000 }, () => {
  const snippets = new Map(
    pages.flatMap(({ path, text }) =>
      [...text.matchAll(/^```(?:ts|typescript)\n(.*?)^```/gms)].map(([, code], index) => [
        `${path}.${index + 1}.ts`,
        `${code}\nexport {};`,
      ]),
    ),
  );
  const { config } = ts.readConfigFile(join(root, 'tsconfig.json'), ts.sys.readFile);
  const options = { ...ts.parseJsonConfigFileContent(config, ts.sys, root).options, experimentalDecorators: true };
  const host = { ...ts.createCompilerHost(options) };
  const readSource = host.getSourceFile;
  host.getSourceFile = (name, target) =>
    snippets.has(name) ? ts.createSourceFile(name, snippets.get(name), target) : readSource(name, target);
  const program = ts.createProgram([join(import.meta.dirname, 'ambient.d.ts'), ...snippets.keys()], options, host);
  const problems = [...snippets.keys()].flatMap((name) =>
    ts.getPreEmitDiagnostics(program, program.getSourceFile(name)),
  );
  expect(snippets.size).toBeGreaterThan(20);
  expect(ts.formatDiagnostics(problems, host)).toBe('');
});

test('every link leads to a file, and to a heading where it names one', () => {
  const anchorsOf = (file) =>
    [...readFileSync(file, 'utf8').matchAll(/^#+ (.*)/gm)].map(([, title]) =>
      title
        .toLowerCase()
        .replace(/[^\w -]/g, '')
        .replaceAll(' ', '-'),
    );
  const broken = pages.flatMap(({ path, text }) =>
    [...text.matchAll(/\]\((?!https?:)([^)#\s]*)(?:#([^)]*))?\)/g)].flatMap(([link, target, anchor]) => {
      const file = target ? resolve(dirname(path), target) : path;
      return existsSync(file) && (!anchor || anchorsOf(file).includes(anchor)) ? [] : `${path}: ${link}`;
    }),
  );
  expect(broken).toEqual([]);
});

test('every error code is in the manual', () => {
  const source = readFileSync(join(root, 'packages/core/src/errors/CommitbusError.ts'), 'utf8');
  const manual = readFileSync(join(root, 'docs/errors.md'), 'utf8');
  const codes = [...source.matchAll(/\| '(\w+)'/g)].map(([, code]) => code);
  expect(codes.length).toBeGreaterThan(20);
  expect(codes.filter((code) => !manual.includes(`\`${code}\``))).toEqual([]);
});
