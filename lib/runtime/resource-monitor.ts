import type { MemoryBudget } from './memory-budget.ts';

export type ResourceAlarm = 'memory' | 'disk';
type ResourceConfig = { memoryLimit: number; diskFreeLimit: number };

/** The store's `DiskBudget`. */
type DiskSpace = {
  readonly freeBytes: number;
  readonly isLow: boolean;
  onChange: (() => void) | undefined;
  refresh(): void;
};

/** The highest rate at which publishers can consume either resource. */
const FILL_BYTES_PER_MS = 1_000_000;
const MIN_POLL_INTERVAL_MS = 20;
const MAX_POLL_INTERVAL_MS = 1000;
const ALARM_POLL_INTERVAL_MS = 200;
const WAITER_POLL_INTERVAL_MS = 50;

/** Raises and clears the alarms that block publishers. */
export class ResourceMonitor {
  readonly memoryLimit: number;
  readonly diskFreeLimit: number;
  alarms: readonly ResourceAlarm[] = [];
  private readonly disk: DiskSpace;
  private readonly memory: MemoryBudget;
  private readonly onChange: (alarms: readonly ResourceAlarm[]) => void;
  private timer: NodeJS.Timeout | undefined;

  constructor(
    config: ResourceConfig,
    onChange: (alarms: readonly ResourceAlarm[]) => void,
    memory: MemoryBudget,
    disk: DiskSpace,
  ) {
    this.memory = memory;
    memory.setLimit(config.memoryLimit);
    this.memoryLimit = config.memoryLimit;
    this.diskFreeLimit = config.diskFreeLimit;
    this.disk = disk;
    this.onChange = onChange;
  }

  get memoryUsed(): number {
    return this.memory.usage.residentBytes;
  }

  get diskFree(): number {
    return this.disk.freeBytes;
  }

  /** Makes the first check before it returns. */
  start(): void {
    this.disk.onChange = () => this.checkResources();
    this.checkResources();
  }

  stop(): void {
    this.disk.onChange = undefined;
    clearTimeout(this.timer);
  }

  private checkResources(): void {
    clearTimeout(this.timer);
    const hasWaiters = this.memory.hasWaiters;
    this.memory.poll();
    this.disk.refresh();
    const alarms: ResourceAlarm[] = [];
    if (this.memory.isLow) alarms.push('memory');
    if (this.disk.isLow) alarms.push('disk');
    const intervalMs = hasWaiters
      ? WAITER_POLL_INTERVAL_MS
      : alarms.length > 0
        ? ALARM_POLL_INTERVAL_MS
        : this.computePollIntervalMs();
    this.timer = setTimeout(() => this.checkResources(), intervalMs).unref();
    if (alarms.join() === this.alarms.join()) return;
    this.alarms = alarms;
    this.onChange(alarms);
  }

  private computePollIntervalMs(): number {
    const headroomBytes = Math.min(this.memory.bytesUntilAlarm, this.diskFree - this.diskFreeLimit);
    const timeMs = headroomBytes / FILL_BYTES_PER_MS;
    return Math.min(MAX_POLL_INTERVAL_MS, Math.max(MIN_POLL_INTERVAL_MS, timeMs));
  }
}
