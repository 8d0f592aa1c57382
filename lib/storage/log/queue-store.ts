import { SmallMap } from '../../memory/small-map.ts';
import type { Entry } from './entry.ts';
import type { QueueLabel } from '../format.ts';
import { Log, type LogServices } from './log.ts';

/** Where writes become durable: this node's disk, or all of a queue's in-sync replicas. */
export interface Durability {
  /** If true, a removal may survive a failure although the writes of the same event-loop iteration do not. */
  readonly isReplicated?: boolean;
  /** Calls back once all writes so far are durable, or with false if they may never be. May call back synchronously. */
  onDurable(callback: (isDurable: boolean) => void): void;
}

/** Notified synchronously of every change to a queue's logs, which is all that replication needs. */
export interface LogObserver {
  onAppend(log: Log, entry: Entry): void;
  onSettle(log: Log, from: number, to: number, bodyBytes: number): void;
  onAttribute(log: Log, sequence: number, value: number): void;
  onDrop(log: Log): void;
  /** These records failed their checksums and are about to be removed from this replica. They were not settled. */
  onCorruption(log: Log, sequences: number[]): void;
}

/** The named logs of one queue (one per priority, for example). Keep no queue state anywhere else. */
export class QueueStore {
  readonly id: string;
  readonly logs = new SmallMap<string, Log>();
  label: QueueLabel | undefined = undefined;
  observer: LogObserver | undefined = undefined;
  /** Receives exceptions from this queue's read callbacks and from its observer's `onCorruption`. */
  faultHandler: { fail(error: unknown): void } | undefined = undefined;
  /** What a confirm waits for. */
  durability: Durability;
  /** Whether even transient messages are to be stored durably, as a replicated queue's are. */
  persistsAllMessages = false;
  private readonly services: LogServices;

  constructor(id: string, services: LogServices, durability: Durability) {
    this.id = id;
    this.services = services;
    this.durability = durability;
  }

  /** Returns the log called `name`, creating it on first use. */
  getOrCreateLog(name: string): Log {
    return this.logs.get(name) ?? this.addLog(name, this.services.dirtySet.nextId++);
  }

  dropLog(name: string): void {
    const log = this.logs.get(name);
    if (!log) return;
    this.logs.delete(name);
    log.drop(true);
    this.observer?.onDrop(log);
  }

  addLog(name: string, logId: number): Log {
    const log = new Log(logId, this, name, this.services);
    this.logs.set(name, log);
    return log;
  }
}
