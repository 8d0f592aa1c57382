/** The variables that give a broker's process another clock: `expression` may use the real one, `now()`. */
export function createClockOptions(expression: string) {
  const script = `const { now } = Date, start = now(); let reads = 0; Date.now = () => (reads++, ${expression});`;
  return { env: { NODE_OPTIONS: `--import=data:text/javascript,${encodeURIComponent(script)}` } };
}

export const HOUR_MS = 3_600_000;

/** A clock that starts some hours after the directory in ../format-1 was made. */
export const createFormat1ClockOptions = (hours: number) =>
  createClockOptions(`now() - start + ${Date.UTC(2027, 0, 1) + hours * HOUR_MS}`);
