import { deferWork, spendWork } from './work-scheduler.ts';

/** Yields units of work, as `spendWork` counts them, wherever it may be suspended. */
export type SlicedJob = Generator<number, void>;

function runUntilSliceExpires(job: SlicedJob): boolean {
  for (let step = job.next(); !step.done; step = job.next()) if (!spendWork(step.value)) return false;
  return true;
}

/** Starts `job` at once. Returns a promise only if it has to continue in later iterations of the event loop. */
export function runInSlices(job: SlicedJob): Promise<void> | undefined {
  if (runUntilSliceExpires(job)) return undefined;
  return new Promise((resolve, reject) => {
    const resume = (): void => {
      try {
        if (runUntilSliceExpires(job)) resolve();
        else deferWork(resume);
      } catch (error) {
        reject(error);
      }
    };
    deferWork(resume);
  });
}
