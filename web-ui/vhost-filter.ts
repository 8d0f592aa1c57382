import { computed, signal } from '@preact/signals';

const STORAGE_KEY = 'leveret.vhost';

/** The vhosts that the user may see. */
export const vhostNames = signal<string[]>([]);
const selectedVhost = signal(localStorage.getItem(STORAGE_KEY));

/** The vhost by which lists are filtered, if any. */
export const vhostFilter = computed(() => vhostNames.value.find((name) => name === selectedVhost.value));
export const vhostFilterSegments = computed(() => (vhostFilter.value === undefined ? [] : [vhostFilter.value]));
export const defaultVhost = computed(
  () => vhostFilter.value ?? vhostNames.value.find((name) => name === '/') ?? vhostNames.value[0] ?? '/',
);

/** The API filters connections and channels by vhost under `vhosts/NAME/`. */
export function getFilteredSegments(list: string): string[] {
  return vhostFilter.value === undefined ? [list] : ['vhosts', vhostFilter.value, list];
}

export function setVhostFilter(vhost: string): void {
  selectedVhost.value = vhost;
  localStorage.setItem(STORAGE_KEY, vhost);
}
