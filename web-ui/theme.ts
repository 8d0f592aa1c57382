import { computed, effect, signal } from '@preact/signals';

const STORAGE_KEY = 'leveret.theme';
const darkPreference = matchMedia('(prefers-color-scheme: dark)');
const systemIsDark = signal(darkPreference.matches);
darkPreference.addEventListener('change', (event) => (systemIsDark.value = event.matches));
const selectedTheme = signal(localStorage.getItem(STORAGE_KEY));

export const theme = computed(() => selectedTheme.value ?? (systemIsDark.value ? 'dark' : 'light'));
effect(() => void (document.documentElement.dataset.theme = theme.value));

export function toggleTheme(): void {
  selectedTheme.value = theme.value === 'dark' ? 'light' : 'dark';
  localStorage.setItem(STORAGE_KEY, selectedTheme.value);
}
