import { signal } from '@preact/signals';
import { getErrorMessage } from '../format.ts';
import { Banner, type Tone } from './display.tsx';

const TOAST_DURATION_MS = 5000;
const MAX_TOASTS = 3;
const toasts = signal<{ id: number; text: string; tone: Tone }[]>([]);
let lastId = 0;

export function showToast(text: string, tone: Tone = 'accent'): void {
  const id = ++lastId;
  toasts.value = [...toasts.value, { id, text, tone }].slice(-MAX_TOASTS);
  setTimeout(() => (toasts.value = toasts.value.filter((entry) => entry.id !== id)), TOAST_DURATION_MS);
}

/** For an action that has no form to show its failure in. */
export function reportFailure(action: Promise<unknown>): void {
  action.catch((error: unknown) => showToast(getErrorMessage(error), 'danger'));
}

export function Toasts() {
  return (
    <div class="toasts" aria-live="polite">
      {toasts.value.map(({ id, text, tone }) => (
        <Banner key={id} tone={tone} icon={tone === 'accent' ? 'check' : 'alert'}>
          {text}
        </Banner>
      ))}
    </div>
  );
}
