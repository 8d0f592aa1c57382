// These settings hold for a whole process, so only `serve` makes them, and not an embedded broker.
import { setTimeout as sleep } from 'node:timers/promises';
import { getHeapSpaceStatistics, setFlagsFromString } from 'node:v8';
import { enableHiddenClassPins } from '../memory/hidden-class-pins.ts';

const SERVING_FLAGS = [
  '--maglev-filter=* --turbo-filter=*',
  // A message passes through dozens of small functions; the default inlining budget costs a fifth of the throughput.
  // A larger budget than this only costs compilation time.
  '--max-inlined-bytecode-size-cumulative=4000',
  '--max-inlined-bytecode-size-absolute=14000',
  // Otherwise a function's first calls leave no type feedback, and each new consumer causes a deoptimization.
  '--no-lazy-feedback-allocation',
  // Each changed pretenuring decision deoptimizes all the code that uses the allocation site.
  '--no-allocation-site-pretenuring',
  // On a large machine the heap would otherwise grow to four times what is live.
  '--heap-growing-percent=20',
];

/** Long enough that loading some code, as the first HTTP request does, is not taken for load. */
const SAMPLE_INTERVAL_MS = 500;
const BUSY_UTILIZATION = 0.5;
const STEPS_PER_INTERVAL = 20;
/** The young generation doubles, so it stops at 16 MiB. More would cost memory and make no load faster. */
const TARGET_YOUNG_BYTES = 12 << 20;

const sleepUnreferenced = (ms: number): Promise<void> => sleep(ms, undefined, { ref: false });
const setYoungGenerationGrowth = (mayGrow: boolean): void =>
  setFlagsFromString(`--semi-space-growth-factor=${mayGrow ? 2 : 1}`);

function isYoungGenerationBelowTarget(): boolean {
  const young = getHeapSpaceStatistics().find((space) => space.space_name === 'new_space')!;
  return young.space_used_size + young.space_available_size < TARGET_YOUNG_BYTES;
}

/** V8's own limit can be set only on the command line of Node.js. */
async function growYoungGeneration(): Promise<void> {
  setYoungGenerationGrowth(true);
  for (let step = 0; step < STEPS_PER_INTERVAL && isYoungGenerationBelowTarget(); step++)
    await sleepUnreferenced(SAMPLE_INTERVAL_MS / STEPS_PER_INTERVAL);
  setYoungGenerationGrowth(false);
}

/** Most objects from startup or a first request are long-lived, so a larger young generation helps only under load. */
async function sizeYoungGeneration(): Promise<never> {
  // Skips the first interval: every startup is busy, but only a long one, as with very many queues, counts as load.
  await sleepUnreferenced(SAMPLE_INTERVAL_MS);
  for (;;) {
    const before = performance.eventLoopUtilization();
    await sleepUnreferenced(SAMPLE_INTERVAL_MS);
    if (performance.eventLoopUtilization(before).utilization > BUSY_UTILIZATION && isYoungGenerationBelowTarget())
      await growYoungGeneration();
  }
}

/** Code that loads modules runs once, so optimising it would only cost time and memory. */
export function tuneForLoading(): void {
  // Filters, since switching the compilers off and on again would crash a Node.js that runs with --jitless.
  setFlagsFromString('--maglev-filter=-* --turbo-filter=-*');
  setYoungGenerationGrowth(false);
}

export function tuneForServing(): void {
  setFlagsFromString(SERVING_FLAGS.join(' '));
  enableHiddenClassPins();
  void sizeYoungGeneration();
}
