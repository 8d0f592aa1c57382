import type { ComponentChildren } from 'preact';
import { formatRate } from '../format.ts';
import { Count } from './display.tsx';
import { Icon } from './icon.tsx';

export type Column<Row> = {
  title: string;
  cell: (row: Row) => ComponentChildren;
  /** The API's name for the field that the column sorts by. */
  sort?: string;
  kind?: 'number' | 'control' | 'fill';
  /** A secondary column is hidden on a phone, and an optional one in any narrow window. */
  rank?: 'secondary' | 'optional';
  /** Rendered instead of `title`. */
  heading?: ComponentChildren;
};
export type Columns<Row> = readonly (Column<Row> | false)[];
export type SortOrder = { sort: string; reverse: boolean };

export function createCountColumn<Field extends string>(
  title: string,
  field: Field,
  rank?: Column<unknown>['rank'],
): Column<Record<Field, number>> {
  return { title, sort: field, kind: 'number', rank, cell: (row) => <Count value={row[field]} /> };
}

export function createRateColumn<Counter extends string>(
  title: string,
  counter: Counter,
): Column<{ message_stats: Record<`${Counter}_details`, { rate: number }> }> {
  const field = `${counter}_details` as const;
  return {
    title,
    sort: `message_stats.${field}.rate`,
    kind: 'number',
    cell: (row) => <Count value={row.message_stats[field].rate} format={formatRate} />,
  };
}

type TableProps<Row> = {
  label: string;
  columns: Columns<Row>;
  rows: readonly Row[];
  rowKey: (row: Row) => string;
  isCurrent?: (row: Row) => boolean;
  order?: SortOrder;
  onOrder?: (order: SortOrder) => void;
};

const getColumnClass = <Row,>({ kind, rank }: Column<Row>) => `${kind ?? ''} ${rank ?? ''}`;

export function Table<Row>({ label, columns, rows, rowKey, isCurrent, order, onOrder }: TableProps<Row>) {
  const visibleColumns = columns.filter((column) => column !== false);
  return (
    <div class="table-scroll">
      <table class="table" aria-label={label}>
        <thead>
          <tr>
            {visibleColumns.map((column) => (
              <Heading key={column.title} column={column} order={order} onOrder={onOrder} />
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((row) => (
            <tr key={rowKey(row)} class={isCurrent?.(row) ? 'current' : undefined}>
              {visibleColumns.map((column) => (
                <td key={column.title} class={getColumnClass(column)}>
                  {column.cell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

function Heading<Row>({
  column,
  order,
  onOrder,
}: { column: Column<Row> } & Pick<TableProps<Row>, 'order' | 'onOrder'>) {
  const { title, sort, kind, heading } = column;
  if (!sort || !onOrder) {
    return (
      <th scope="col" class={getColumnClass(column)}>
        {heading ?? <span class={kind === 'control' ? 'visually-hidden' : undefined}>{title}</span>}
      </th>
    );
  }
  const active = order?.sort === sort;
  // Numeric columns sort in descending order first.
  const reverse = active ? !order.reverse : kind === 'number';
  const direction = order?.reverse ? 'descending' : 'ascending';
  return (
    <th scope="col" class={getColumnClass(column)} aria-sort={active ? direction : undefined}>
      <button type="button" onClick={() => onOrder({ sort, reverse })}>
        {title}
        {active && <Icon name={order.reverse ? 'down' : 'up'} size={13} />}
      </button>
    </th>
  );
}
