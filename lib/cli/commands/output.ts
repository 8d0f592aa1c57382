export type Cell = string | number | boolean | undefined | object;
export type Columns<Row> = Record<string, (row: Row) => Cell>;

/** Escapes control characters, so that a name or a payload cannot inject terminal escape sequences. */
export function escapeControlCharacters(text: string): string {
  return text.replace(
    /[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}

function formatCell(cell: Cell): string {
  if (cell === undefined) return '';
  if (typeof cell === 'boolean') return cell ? 'yes' : 'no';
  if (typeof cell === 'object')
    return Object.keys(cell).length === 0 ? '' : escapeControlCharacters(JSON.stringify(cell));
  return escapeControlCharacters(String(cell));
}

function alignColumns(rows: Cell[][]): string {
  const texts = rows.map((row) => row.map(formatCell));
  const columns = rows[0].map((_, index) => ({
    width: texts.reduce((maxWidth, row) => Math.max(maxWidth, row[index].length), 0),
    numeric: rows.slice(1).every((row) => typeof row[index] === 'number'),
  }));
  const pad = (text: string, index: number) =>
    columns[index].numeric ? text.padStart(columns[index].width) : text.padEnd(columns[index].width);
  return texts.map((row) => row.map(pad).join('  ').trimEnd()).join('\n');
}

export function formatTable<Row>(rows: Row[], columns: Columns<Row>, emptyText: string): string {
  if (rows.length === 0) return emptyText;
  const readers = Object.values(columns);
  return alignColumns([Object.keys(columns), ...rows.map((row) => readers.map((read) => read(row)))]);
}

/** Formats one labelled line for each non-empty entry of `values`. */
export function formatKeyValues(values: Record<string, Cell>): string {
  const lines = Object.entries(values).map(([label, value]) => [label, formatCell(value)]);
  return alignColumns(lines.filter(([, text]) => text !== ''));
}

export function formatByteSize(bytes: number): string {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB'];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${units[power]}`;
}

export function formatExchangeName(name: string): string {
  return name || 'amq.default';
}
