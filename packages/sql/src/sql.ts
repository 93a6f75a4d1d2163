import type { Dialect } from './Dialect';
import type { SqlValue, Statement } from './SqlDriver';

/** SQL text and its values, kept apart until the driver binds them. */
export class Sql {
  constructor(
    readonly strings: readonly string[],
    readonly values: readonly (Sql | SqlValue | undefined)[],
  ) {}
}

/** Each value becomes a parameter, and `undefined` becomes NULL. Nested `Sql` is inlined. */
export function sql(strings: TemplateStringsArray, ...values: (Sql | SqlValue | undefined)[]): Sql {
  return new Sql(strings, values);
}

/** Only for text that never comes from a user. */
export function raw(text: string): Sql {
  return new Sql([text], []);
}

export function join(parts: readonly (Sql | SqlValue | undefined)[], separator = ', '): Sql {
  return new Sql([...parts.map((_, index) => (index === 0 ? '' : separator)), ''], parts);
}

export function compile(query: Sql, dialect: Dialect): Statement {
  const values: SqlValue[] = [];
  const render = ({ strings, values: parts }: Sql): string => {
    let text = strings[0] ?? '';
    for (let index = 0; index < parts.length; index++) {
      const part = parts[index];
      text += part instanceof Sql ? render(part) : dialect.placeholder(values.push(part ?? null));
      text += strings[index + 1];
    }
    return text;
  };
  const text = render(query);
  return { text, values, returnsRows: text.startsWith('select') };
}
