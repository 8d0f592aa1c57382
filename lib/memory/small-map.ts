/** A map that stores one entry inline, at a quarter of the size of a `Map`. The second key allocates a `Map`. */
export class SmallMap<Key extends string | object, Value> {
  private key: Key | undefined = undefined;
  private value: Value | undefined = undefined;
  private map: Map<Key, Value> | undefined = undefined;

  get size(): number {
    return this.map?.size ?? Number(this.key !== undefined);
  }

  get(key: Key): Value | undefined {
    return key === this.key ? this.value : this.map?.get(key);
  }

  has(key: Key): boolean {
    return key === this.key || (this.map?.has(key) ?? false);
  }

  set(key: Key, value: Value): void {
    if (!this.map && (this.key === undefined || this.key === key)) {
      this.key = key;
      this.value = value;
      return;
    }
    this.map ??= new Map(this);
    this.map.set(key, value);
    this.key = this.value = undefined;
  }

  delete(key: Key): void {
    if (key === this.key) this.key = this.value = undefined;
    else this.map?.delete(key);
  }

  keys(): Iterable<Key> {
    return this.map?.keys() ?? (this.key === undefined ? [] : [this.key]);
  }

  values(): Iterable<Value> {
    return this.map?.values() ?? (this.key === undefined ? [] : [this.value!]);
  }

  [Symbol.iterator](): Iterator<[Key, Value]> {
    return this.map?.entries() ?? (this.key === undefined ? [] : [[this.key, this.value] as [Key, Value]]).values();
  }
}
