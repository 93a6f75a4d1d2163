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
