import { placeOf } from '../src/operator/words';

/** A string always becomes a text node. */
type Child = Node | string;

export function byId<Type extends Element = HTMLElement>(id: string): Type {
  return document.querySelector(`#${id}`) as Type;
}

export function element<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  className = '',
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

export function shape(tag: string, attributes: Record<string, string | number>, ...children: Child[]): SVGElement {
  const made = document.createElementNS('http://www.w3.org/2000/svg', tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  made.append(...children);
  return made;
}

export function button(className: string, label: string, click: () => unknown): HTMLButtonElement {
  return Object.assign(element('button', className, label), { type: 'button', onclick: click });
}

export function cells(...contents: (Child | undefined)[]): HTMLElement[] {
  return contents.map((content) => element('td', '', content ?? ''));
}

export function badge(record: Parameters<typeof placeOf>[0]): HTMLElement {
  return element('span', `badge ${record.state}`, placeOf(record));
}

export interface LiveRow<Item> {
  row: HTMLElement;
  update(item: Item): void;
}

/** Gives a function that shows items. Rows are kept and changed in place, so that focus and clicks survive. */
export function liveRows<Item>(
  parent: HTMLElement,
  keyOf: (item: Item) => string,
  create: (item: Item) => LiveRow<Item>,
): (items: Item[]) => void {
  const rows = new Map<string, LiveRow<Item>>();
  return (items) => {
    const wanted = new Map(items.map((item) => [keyOf(item), item]));
    for (const [key, { row }] of rows) {
      if (wanted.has(key)) continue;
      row.remove();
      rows.delete(key);
    }
    let previous: HTMLElement | undefined;
    for (const [key, item] of wanted) {
      const live = rows.get(key) ?? create(item);
      rows.set(key, live);
      live.update(item);
      if (!live.row.isConnected) previous ? previous.after(live.row) : parent.prepend(live.row);
      previous = live.row;
    }
  };
}
