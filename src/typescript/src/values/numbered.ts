/**
 * Values by a rising number, for those that come and go by the thousand.
 *
 * A `Map` that is resized leaves a table behind, which still points to its values. That keeps
 * every task alive until a full collection. Here such a table points only to emptied pages.
 */

const PAGE_SIZE = 64;

interface Page<Value> {
  size: number;
  values: (Value | undefined)[];
}

const pageOf = (id: number) => Math.floor(id / PAGE_SIZE);

export class Numbered<Value extends { readonly id: number }> {
  size = 0;
  readonly #pages = new Map<number, Page<Value>>();

  get(id: number): Value | undefined {
    return this.#pages.get(pageOf(id))?.values[id % PAGE_SIZE];
  }

  has(id: number): boolean {
    return this.get(id) !== undefined;
  }

  /** Its number must not be present. */
  add(value: Value): void {
    let page = this.#pages.get(pageOf(value.id));
    if (!page) {
      page = { size: 0, values: new Array(PAGE_SIZE) };
      this.#pages.set(pageOf(value.id), page);
    }
    page.values[value.id % PAGE_SIZE] = value;
    page.size++;
    this.size++;
  }

  /** Returns whether it was present. */
  delete(id: number): boolean {
    const page = this.#pages.get(pageOf(id));
    if (!page?.values[id % PAGE_SIZE]) return false;
    page.values[id % PAGE_SIZE] = undefined;
    if (--page.size === 0) this.#pages.delete(pageOf(id));
    this.size--;
    return true;
  }

  *values(): Generator<Value> {
    for (const page of this.#pages.values())
      for (const value of page.values) if (value) yield value;
  }
}
