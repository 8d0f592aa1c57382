import { filterYielding, mapYielding } from '../../runtime/time-slicing.ts';
import { compilePattern, escapeRegex } from '../../support/pattern.ts';
import type { Page } from '../api-types.ts';
import { ApiError } from './api-error.ts';
import { createJsonArrayResponse } from './json-response.ts';
import { compareValues, selectSortedRange, type Comparator } from './ordering.ts';
import * as is from './schema.ts';

/** How to read each field of `Info` from the broker's own object, so that a sort reads only the one it needs. */
export type Fields<Model, Info> = { [Name in keyof Required<Info>]: (model: Model) => Info[Name] };

export type Listing<Model> = {
  serialize(model: Model): object;
  /** Returns the strings that the query's `name` is matched against. */
  getSearchStrings(model: Model): string[];
  /** The default order, and the tie-breaker for `sort`. */
  compare: Comparator<Model>;
  fields?: Record<string, (model: Model) => unknown>;
};

type ListQuery = {
  page?: number;
  page_size?: number;
  name?: string;
  use_regex?: boolean;
  sort?: string;
  sort_reverse?: boolean;
  columns?: string;
};
export type Query = Record<string, string | undefined>;
type Nested = Record<string, unknown>;

const DEFAULT_PAGE_SIZE = 100;
const MAX_PAGE_SIZE = 500;
const MAX_COLUMNS_LENGTH = 2000;

export const checkListQuery = is.createValidator<ListQuery>(
  is.object({
    page: is.integer(1),
    page_size: is.integer(1, MAX_PAGE_SIZE),
    use_regex: is.booleanValue,
    sort_reverse: is.booleanValue,
    name: { type: 'string', maxLength: MAX_COLUMNS_LENGTH },
    sort: is.shortString,
    columns: { type: 'string', maxLength: MAX_COLUMNS_LENGTH },
  }),
);

/** A parameter without a value counts as absent. */
function parseQuery(query: Query): ListQuery {
  return checkListQuery(Object.fromEntries(Object.entries(query).filter(([, value]) => value !== '')));
}

export function serializeFields<Model, Info>(fields: Fields<Model, Info>, model: Model): Info {
  const info = {} as Info;
  for (const name in fields) info[name] = fields[name](model);
  return info;
}

/** For items that are already serialized. They are ordered by `keys`, and searched by the last of them. */
export function createPlainListing<Key extends string>(...keys: Key[]): Listing<Record<Key, string>> {
  return {
    serialize: (item) => item,
    getSearchStrings: (item) => [item[keys.at(-1)!]],
    compare: (a, b) => keys.reduce((order, key) => order || compareValues(a[key], b[key]), 0),
  };
}

/** For queues and exchanges. */
export function createDefinitionListing<
  Model extends { definition: { vhost: string; name: string } },
  Info extends object,
>(fields: Fields<Model, Info>): Listing<Model> {
  return {
    fields,
    serialize: (model) => serializeFields(fields, model),
    getSearchStrings: ({ definition }) => [definition.name],
    compare: ({ definition: a }, { definition: b }) => compareValues(a.vhost, b.vhost) || compareValues(a.name, b.name),
  };
}

function getNestedValue(value: unknown, path: readonly string[]): unknown {
  for (const key of path) {
    if (typeof value !== 'object' || value === null || !Object.hasOwn(value, key)) return undefined;
    value = (value as Nested)[key];
  }
  return value;
}

function pickColumns(info: object, columns: string[][]): Nested {
  const picked = Object.create(null) as Nested;
  for (const path of columns) {
    const value = getNestedValue(info, path);
    if (value === undefined || getNestedValue(picked, path) !== undefined) continue;
    const parent = path.slice(0, -1).reduce((outer, key) => (outer[key] ??= Object.create(null)) as Nested, picked);
    parent[path.at(-1)!] = value;
  }
  return picked;
}

/** Returns a function that keeps only the fields that the query's `columns` name. */
export function createColumnPicker(query: Query): (info: object) => object {
  const columns = parseQuery(query)
    .columns?.split(',')
    .map((column) => column.trim().split('.'));
  return columns ? (info) => pickColumns(info, columns) : (info) => info;
}

function filterByName<Model>(models: readonly Model[], listing: Listing<Model>, name: string, isPattern = false) {
  const pattern = isPattern ? compilePattern(`(?i)${name}`) : new RegExp(escapeRegex(name), 'i');
  return filterYielding(models, (model) => listing.getSearchStrings(model).some((text) => pattern.test(text)));
}

function createSortKeyReader<Model>(listing: Listing<Model>, sort: string): (model: Model) => string | number {
  const [first, ...rest] = sort.split('.');
  const read = listing.fields
    ? (getNestedValue(listing.fields, [first]) as ((model: Model) => unknown) | undefined)
    : (model: Model) => getNestedValue(listing.serialize(model), [first]);
  return (model) => {
    const value = getNestedValue(read?.(model), rest);
    return typeof value === 'string' || typeof value === 'number' ? value : Number(value === true) - 1;
  };
}

async function sortAndSlice<Model>(
  models: readonly Model[],
  listing: Listing<Model>,
  query: ListQuery,
  start: number,
  end: number,
) {
  const direction = query.sort_reverse ? -1 : 1;
  if (query.sort === undefined)
    return selectSortedRange(models, (a, b) => direction * listing.compare(a, b), start, end);
  const keys = await mapYielding(models, createSortKeyReader(listing, query.sort));
  const compare = (a: number, b: number) =>
    direction * compareValues(keys[a], keys[b]) || listing.compare(models[a], models[b]);
  const indexes = models.map((_, index) => index);
  return (await selectSortedRange(indexes, compare, start, end)).map((index) => models[index]);
}

/** Filters, sorts and paginates `allModels` by `rawQuery`. Only the returned items are serialized. */
export async function createListResponse<Model>(
  rawQuery: Query,
  allModels: readonly Model[],
  listing: Listing<Model>,
): Promise<Response> {
  const query = parseQuery(rawQuery);
  const pick = createColumnPicker(rawQuery);
  const serialize = (model: Model) => pick(listing.serialize(model));
  const models =
    query.name === undefined ? allModels : await filterByName(allModels, listing, query.name, query.use_regex);
  const { page, page_size = DEFAULT_PAGE_SIZE } = query;
  if (page === undefined)
    return createJsonArrayResponse(await sortAndSlice(models, listing, query, 0, models.length), serialize);

  const page_count = Math.ceil(models.length / page_size);
  if (page > Math.max(page_count, 1)) {
    throw new ApiError(400, 'page_out_of_range', `page ${page} is out of range: there are ${page_count}`);
  }
  const items = (await sortAndSlice(models, listing, query, (page - 1) * page_size, page * page_size)).map(serialize);
  const counts = { item_count: items.length, filtered_count: models.length, total_count: allModels.length };
  return Response.json({ items, page, page_size, page_count, ...counts } satisfies Page<object>);
}
