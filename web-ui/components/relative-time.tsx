import { signal } from '@preact/signals';
import { formatDuration, formatTime } from '../format.ts';

let ticker: number | undefined;
/** Updates only while the signal has subscribers. */
const now = signal(Date.now(), {
  watched() {
    ticker = setInterval(() => (now.value = Date.now()), 1000);
  },
  unwatched: () => clearInterval(ticker),
});

/** A time as its distance from now, such as "in 5 min", kept current. */
export function RelativeTime({ time: at }: { time: number }) {
  // Reading `now` subscribes to updates, but its value is stale if it had no subscribers.
  const deltaMs = at - Math.max(now.value, Date.now());
  const distance = formatDuration(Math.abs(deltaMs));
  const text = Math.abs(deltaMs) < 1000 ? 'now' : deltaMs > 0 ? `in ${distance}` : `${distance} ago`;
  return <time title={formatTime(at)}>{text}</time>;
}
