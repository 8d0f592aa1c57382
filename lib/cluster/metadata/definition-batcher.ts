import type { DefinitionTransaction } from '../../broker/definitions/store.ts';
import { type Change, getDefinitionKey } from '../../broker/definitions/types.ts';
import type { Vhost } from '../../broker/vhost.ts';

/** A queue takes up to three of a transaction's operations. */
const MAX_BATCH_CHANGES = 33;

type Job = { transaction: DefinitionTransaction; resolve: () => void; reject: (error: unknown) => void };

/** Resolves to false if another node committed a change first. */
type Writer = (changes: Change[]) => Promise<boolean>;

/**
 * Returns the keys of all state that the change may alter for another transaction, or undefined if that is unbounded.
 */
function getChangeConflictKeys(
  { action, definition }: Change,
  vhosts: ReadonlyMap<string, Vhost>,
): string[] | undefined {
  const { kind } = definition;
  if (kind !== 'queue' && kind !== 'binding' && !(kind === 'exchange' && action === 'put')) return undefined;
  const vhost = vhosts.get(definition.vhost);
  const createKey = (type: string, name: string): string => JSON.stringify([type, definition.vhost, name]);
  if (kind === 'exchange') return [createKey(kind, definition.name)];
  if (kind === 'queue') {
    const limit = (vhost?.definition.maxQueues ?? -1) >= 0 ? [createKey('limit', '')] : [];
    return [createKey(kind, definition.name), ...limit, ...(definition.owner ? [definition.owner] : [])];
  }
  const { source, destinationType, destination } = definition;
  const autoDeleteKeys = vhost?.exchanges.get(source)?.definition.autoDelete ? [createKey('exchange', source)] : [];
  return [getDefinitionKey(definition), createKey(destinationType, destination), ...autoDeleteKeys];
}

/** Runs definition transactions in order. Consecutive ones with disjoint conflict keys share one etcd write. */
export class DefinitionBatcher {
  private readonly jobs: Job[] = [];
  private readonly vhosts: () => ReadonlyMap<string, Vhost>;
  private readonly write: Writer;
  private isProcessing = false;

  constructor(vhosts: () => ReadonlyMap<string, Vhost>, write: Writer) {
    this.vhosts = vhosts;
    this.write = write;
  }

  runTransaction(transaction: DefinitionTransaction): Promise<void> {
    return new Promise((resolve, reject) => {
      this.jobs.push({ transaction, resolve, reject });
      if (!this.isProcessing) void this.processJobs();
    });
  }

  private async processJobs(): Promise<void> {
    const { jobs } = this;
    this.isProcessing = true;
    // A transaction may be submitted while a change is being applied, and must observe the whole change.
    await Promise.resolve();
    while (jobs.length > 0) {
      let count = 1;
      try {
        const changes = jobs[0].transaction();
        if (changes.length > 0) count += this.addCompatibleJobs(changes);
        if (changes.length > 0 && !(await this.write(changes))) continue;
        for (const { resolve } of jobs.splice(0, count)) resolve();
      } catch (error) {
        for (const { reject } of jobs.splice(0, count)) reject(error);
      }
    }
    this.isProcessing = false;
  }

  /** Appends to `changes` those of the compatible jobs that follow the first, and returns the number of those jobs. */
  private addCompatibleJobs(changes: Change[]): number {
    const touched = new Set(this.getConflictKeys(changes));
    let count = 0;
    for (; touched.size > 0 && count + 1 < this.jobs.length; count++) {
      const added = tryTransaction(this.jobs[count + 1].transaction);
      const conflictKeys = changes.length + added.length <= MAX_BATCH_CHANGES ? this.getConflictKeys(added) : [];
      // A transaction that fails or is a no-op may not be once it observes the preceding changes.
      if (conflictKeys.length === 0 || conflictKeys.some((name) => touched.has(name))) break;
      for (const name of conflictKeys) touched.add(name);
      changes.push(...added);
    }
    return count;
  }

  private getConflictKeys(changes: Change[]): string[] {
    const keysByChange = changes.map((change) => getChangeConflictKeys(change, this.vhosts()));
    return keysByChange.includes(undefined) ? [] : (keysByChange.flat() as string[]);
  }
}

/** Returns the changes of `transaction`, or none if it throws. */
export function tryTransaction(transaction: DefinitionTransaction): Change[] {
  try {
    return transaction();
  } catch {
    return [];
  }
}
