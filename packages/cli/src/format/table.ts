import { oneLine } from '../Terminal';

/** Left-aligned columns. Each cell stays on its line. */
export function table(rows: (string | undefined)[][]): string {
  const cells = rows.map((row) => row.map((cell) => oneLine(cell ?? '-')));
  const widths: number[] = [];
  for (const row of cells) {
    for (const [column, cell] of row.entries()) widths[column] = Math.max(widths[column] ?? 0, cell.length);
  }
  const line = (row: string[]): string => row.map((cell, column) => cell.padEnd(widths[column] ?? 0)).join('  ');
  return cells.map((row) => line(row).trimEnd()).join('\n');
}

export function shortened(text = '', length = 80): string {
  return text.length > length ? `${text.slice(0, length - 1).toWellFormed()}…` : text;
}
