import type { ComponentChildren } from 'preact';
import { useLayoutEffect, useRef } from 'preact/hooks';
import { useLive } from '../client/hooks.ts';
import { buildApiPath } from '../client/http.ts';
import type { Page } from '../client/types.ts';
import { formatCount } from '../format.ts';
import { type Query, getQueryValue, updateQuery } from '../router.ts';
import { vhostFilter, vhostNames } from '../vhost-filter.ts';
import { Button, IconButton, Toggle } from './button.tsx';
import { EmptyState } from './display.tsx';
import { Icon } from './icon.tsx';
import { AsyncContent } from './async-content.tsx';
import { Card } from './page.tsx';
import { type Column, type Columns, Table } from './table.tsx';

const PAGE_SIZE = 50;
const SEARCH_DEBOUNCE_MS = 120;

type ListProps<Row> = {
  /** In the plural. */
  noun: string;
  segments: string[];
  columns: Columns<Row>;
  rowKey: (row: Row) => string;
  empty: ComponentChildren;
  title?: string;
  actions?: ComponentChildren;
  initialSort?: string;
  /** Further query parameters. */
  filter?: Query;
  /** Hides built-in items and labels the checkbox that shows them. A search always includes them. */
  builtIn?: string;
  /** Prefix of this list's query parameters, to distinguish them from another list's on the page. */
  prefix?: string;
};

/** A list that the broker filters, sorts and pages, so its cost here is the same at any length. */
export function LiveList<Row>({
  noun,
  segments,
  columns,
  rowKey,
  empty,
  title,
  actions,
  initialSort = 'name',
  filter,
  builtIn,
  prefix = '',
}: ListProps<Row>) {
  const getParameter = (name: string) => getQueryValue(prefix + name);
  const updateParameters = (changes: Query) =>
    updateQuery(
      Object.fromEntries(
        Object.entries({ page: undefined, ...changes }).map(([name, value]) => [prefix + name, value]),
      ),
    );
  const page = Number(getParameter('page')) || 1;
  const search = getParameter('search');
  const regex = getParameter('regex') !== '';
  const showsBuiltIn = getParameter('built-in') !== '';
  const order = { sort: getParameter('sort') || initialSort, reverse: getParameter('reverse') !== '' };

  const response = useLive<Page<Row>>(
    buildApiPath(segments, {
      ...filter,
      hide_built_in: builtIn !== undefined && !showsBuiltIn && search === '',
      page,
      page_size: PAGE_SIZE,
      name: search,
      use_regex: regex,
      sort: order.sort,
      sort_reverse: order.reverse,
    }),
  );
  useLayoutEffect(() => {
    // The list has shrunk, and this page is past its end.
    if (response.error?.status === 400 && page !== 1) updateParameters({});
  }, [response]);

  const noMatch = (
    <EmptyState
      icon="search"
      title={`No ${noun} match`}
      action={<Button label="Clear the search" onClick={() => updateParameters({ search: '' })} />}
    >
      Nothing here has a name like “{search}”.
    </EmptyState>
  );
  const isEmpty = response.data?.total_count === 0;
  return (
    <Card title={title} actions={actions}>
      {(!isEmpty || builtIn) && (
        <div class="toolbar">
          <SearchBox label={`Search ${noun}`} value={search} onChange={(text) => updateParameters({ search: text })} />
          <Toggle label="Regex" isOn={regex} onChange={(isOn) => updateParameters({ regex: isOn })} />
          {builtIn && (
            <Toggle label={builtIn} isOn={showsBuiltIn} onChange={(isOn) => updateParameters({ 'built-in': isOn })} />
          )}
        </div>
      )}
      <AsyncContent response={response}>
        {(list) => {
          if (list.items.length === 0) return isEmpty ? empty : noMatch;
          return (
            <>
              <Table
                label={noun}
                columns={columns}
                rows={list.items}
                rowKey={rowKey}
                order={order}
                onOrder={updateParameters}
              />
              <Pager list={list} onPage={(selected) => updateParameters({ page: selected })} />
            </>
          );
        }}
      </AsyncContent>
    </Card>
  );
}

function SearchBox({ label, value, onChange }: { label: string; value: string; onChange: (text: string) => void }) {
  const input = useRef<HTMLInputElement>(null);
  const debounceTimer = useRef<number | undefined>(undefined);
  useLayoutEffect(() => {
    if (input.current && input.current !== document.activeElement) input.current.value = value;
  }, [value]);
  useLayoutEffect(() => () => clearTimeout(debounceTimer.current), []);

  function handleInput(text: string) {
    clearTimeout(debounceTimer.current);
    debounceTimer.current = setTimeout(() => onChange(text), SEARCH_DEBOUNCE_MS);
  }

  return (
    <div class="search">
      <Icon name="search" />
      <input
        ref={input}
        type="search"
        aria-label={label}
        placeholder={label}
        spellcheck={false}
        onInput={(event) => handleInput(event.currentTarget.value)}
      />
    </div>
  );
}

function Pager({ list, onPage }: { list: Page<unknown>; onPage: (page: number) => void }) {
  const { page, page_count: pageCount, item_count: itemCount, filtered_count: filteredCount } = list;
  const offset = (page - 1) * list.page_size;
  if (pageCount <= 1) return null;
  return (
    <nav class="pager" aria-label="Pages">
      <span>
        {formatCount(offset + 1)}–{formatCount(offset + itemCount)} of {formatCount(filteredCount)}
      </span>
      <IconButton label="First page" icon="first" disabled={page === 1} onClick={() => onPage(1)} />
      <IconButton label="Previous page" icon="previous" disabled={page === 1} onClick={() => onPage(page - 1)} />
      <IconButton label="Next page" icon="next" disabled={page === pageCount} onClick={() => onPage(page + 1)} />
      <IconButton label="Last page" icon="last" disabled={page === pageCount} onClick={() => onPage(pageCount)} />
    </nav>
  );
}

/** Returns false unless rows can come from several vhosts. */
export function createVhostColumn<Row>(getVhost: (row: Row) => string, sort = 'vhost'): Column<Row> | false {
  const hasMultipleVhosts = vhostFilter.value === undefined && vhostNames.value.length > 1;
  return (
    hasMultipleVhosts && {
      title: 'Virtual host',
      sort,
      rank: 'secondary',
      cell: (row) => <span class="muted">{getVhost(row)}</span>,
    }
  );
}
