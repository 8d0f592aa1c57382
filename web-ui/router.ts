import { computed, signal } from '@preact/signals';

export type Query = Record<string, string | number | boolean | undefined>;

const hash = signal(location.hash);
addEventListener('hashchange', () => (hash.value = location.hash));

/** The page's address lives in the fragment, so the console also works behind a proxy's path prefix. */
export const address = computed(() => {
  const [path = '', ...search] = hash.value.replace(/^#\/?/, '').split('?');
  return { path, segments: path.split('/').map(decodeSegment), query: new URLSearchParams(search.join('?')) };
});

function decodeSegment(segment: string): string {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment; // A stray % in an address typed by hand stands for itself.
  }
}

export function buildQueryString(query: Query = {}): string {
  const entries = Object.entries(query).filter(([, value]) => value !== undefined && value !== '' && value !== false);
  return entries.length === 0 ? '' : `?${new URLSearchParams(entries.map(([key, value]) => [key, String(value)]))}`;
}

export function buildHref(segments: readonly string[], query?: Query): string {
  return `#/${segments.map(encodeURIComponent).join('/')}${buildQueryString(query)}`;
}

export function navigate(target: string): void {
  location.hash = target;
}

export function getQueryValue(name: string): string {
  return address.value.query.get(name) ?? '';
}

/** Keeps a page's own state, such as its filter, in the address without adding to the history. */
export function updateQuery(changes: Query): void {
  const { segments, query } = address.value;
  history.replaceState(null, '', buildHref(segments, { ...Object.fromEntries(query), ...changes }));
  hash.value = location.hash;
}
