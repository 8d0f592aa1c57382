/** Runs jobs one at a time. Keys are served round-robin, so one key's jobs cannot starve another's. */
export class FairQueue {
  /** In round-robin order. */
  private readonly jobsByKey = new Map<string, (() => Promise<void>)[]>();

  run<Result>(key: string, job: () => Promise<Result>): Promise<Result> {
    return new Promise((resolve, reject) => {
      const wasIdle = this.jobsByKey.size === 0;
      this.jobsByKey.getOrInsert(key, []).push(() => job().then(resolve, reject));
      if (wasIdle) void this.drain();
    });
  }

  private async drain(): Promise<void> {
    // A Map's iterator also visits what is added while it runs.
    for (const [key, jobs] of this.jobsByKey) {
      await jobs.shift()!();
      this.jobsByKey.delete(key);
      if (jobs.length > 0) this.jobsByKey.set(key, jobs);
    }
  }
}
