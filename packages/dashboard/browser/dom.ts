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
