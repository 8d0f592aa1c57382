/** A field-table value that keeps its type letter and its exact bytes, which amqplib would hide. */
export type RawField = { letter: string; value: Buffer | RawTable | RawField[] };
export type RawTable = { [name: string]: RawField };

// prettier-ignore
const WIDTHS: Record<string, number> = {
  V: 0, t: 1, b: 1, B: 1, s: 2, u: 2, U: 2, I: 4, i: 4, f: 4, D: 5, l: 8, L: 8, d: 8, T: 8,
};

export function encodeUnsigned(value: number, bytes: number): Buffer {
  return Buffer.from(value.toString(16).padStart(bytes * 2, '0'), 'hex');
}

/** Prefixes `content` with its length: `lengthBytes` is 1 for a short string and 4 otherwise. */
export function encodeLengthPrefixed(content: Buffer | string, lengthBytes: 1 | 4): Buffer {
  const bytes = Buffer.from(content);
  return Buffer.concat([encodeUnsigned(bytes.length, lengthBytes), bytes]);
}

export const createStringField = (value: string): RawField => ({ letter: 'S', value: Buffer.from(value) });
export const createIntegerField = (letter: string, value: number): RawField => ({
  letter,
  value: encodeUnsigned(value, WIDTHS[letter]),
});
export const createHexField = (letter: string, digits: string): RawField => ({
  letter,
  value: Buffer.from(digits, 'hex'),
});

function encodeField({ letter, value }: RawField): Buffer {
  let content: Buffer;
  if (Buffer.isBuffer(value)) content = value;
  else content = Array.isArray(value) ? Buffer.concat(value.map(encodeField)) : encodeEntries(value);
  return Buffer.concat([Buffer.from(letter), letter in WIDTHS ? content : encodeLengthPrefixed(content, 4)]);
}

/** A table without its leading length. */
export function encodeEntries(table: RawTable): Buffer {
  return Buffer.concat(
    Object.entries(table).flatMap(([name, field]) => [encodeLengthPrefixed(name, 1), encodeField(field)]),
  );
}

export class RawFieldReader {
  private remaining: Buffer;

  constructor(bytes: Buffer) {
    this.remaining = bytes;
  }

  readBytes(count: number): Buffer {
    if (count > this.remaining.length)
      throw new Error(`truncated frame: ${count} bytes needed, ${this.remaining.length} remaining`);
    const slice = this.remaining.subarray(0, count);
    this.remaining = this.remaining.subarray(count);
    return slice;
  }

  readUnsigned(bytes: number): number {
    return Number.parseInt(this.readBytes(bytes).toString('hex'), 16);
  }

  readLengthPrefixed(lengthBytes: 1 | 4): Buffer {
    return this.readBytes(this.readUnsigned(lengthBytes));
  }

  readTable(): RawTable {
    return Object.fromEntries(
      this.readList((entries) => [entries.readLengthPrefixed(1).toString(), entries.readField()]),
    );
  }

  readField(): RawField {
    const letter = this.readBytes(1).toString();
    if (letter === 'F') return { letter, value: this.readTable() };
    if (letter === 'A') return { letter, value: this.readList((items) => items.readField()) };
    return { letter, value: letter in WIDTHS ? this.readBytes(WIDTHS[letter]) : this.readLengthPrefixed(4) };
  }

  private readList<Item>(readItem: (reader: RawFieldReader) => Item): Item[] {
    const inner = new RawFieldReader(this.readLengthPrefixed(4));
    const items: Item[] = [];
    while (inner.remaining.length > 0) items.push(readItem(inner));
    return items;
  }
}
