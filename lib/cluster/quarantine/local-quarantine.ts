import { QUARANTINE_PREFIX } from '../../broker/definitions/store.ts';
import type { QueueDefinition } from '../../broker/definitions/types.ts';
import type { ClusterContext } from '../context.ts';
import { getTermHistoryId } from '../queues/replica-controller.ts';
import { waitUntilDurable } from '../durability.ts';
import { countRecords, createRecords, type QuarantineRecord } from './records.ts';
import { copyStorage } from './replica-copy.ts';

/** Drops or quarantines this node's replica of a queue that etcd does not define. Only a tombstone deletes messages. */
export class LocalQuarantine {
  /** By the id of the queue's storage. */
  readonly records = new Map<string, QuarantineRecord>();
  private readonly context: ClusterContext;

  constructor(context: ClusterContext) {
    this.context = context;
  }

  async loadRecords(): Promise<void> {
    await this.context.store.readMetadata(QUARANTINE_PREFIX, (key, value) => {
      this.records.set(key.slice(QUARANTINE_PREFIX.length), value as QuarantineRecord);
    });
  }

  /** Drops or quarantines all storage but that of `definedQueues`. Call it before the saved definitions are replaced. */
  async sweepStorage(definedQueues: ReadonlyMap<string, unknown>): Promise<void> {
    const { store } = this.context;
    const isUnknown = (id: string): boolean => !definedQueues.has(id) && !this.records.has(id);
    const candidates = [...store.queues.values()].filter(({ id }) => isUnknown(id) && this.mustPreserve(id));
    const records = await createRecords(store, candidates);
    await this.addRecords(records.filter(({ definition }) => isUnknown(definition.id)));
    const keptIds = new Set(
      [...definedQueues.keys(), ...this.records.keys()].flatMap((id) => [id, getTermHistoryId(id)]),
    );
    for (const id of store.queues.keys()) if (!keptIds.has(id)) store.dropQueue(id);
  }

  /** Call when a running node has removed the queue's definition. */
  handleRemoval(definition: QueueDefinition): void {
    if (definition.owner !== undefined || !this.mustPreserve(definition.id)) return this.dropStorage(definition.id);
    // The store reports its own failure, which ends the node.
    this.addRecords([{ time: Date.now(), definition, bindings: [] }]).catch(() => {});
  }

  /** Quarantines a copy of a replica. Resolves to its id, made from `token`, or to undefined if the disk is full. */
  async addCopy(record: QuarantineRecord, token: string): Promise<string | undefined> {
    const id = `${token}-${record.definition.id}`;
    if (this.records.has(id)) return id;
    if (!(await copyStorage(this.context.store, record.definition.id, id))) return undefined;
    await this.addRecords([{ ...record, definition: { ...record.definition, id } }]);
    return id;
  }

  async addRecords(records: QuarantineRecord[]): Promise<void> {
    const { store, log } = this.context;
    for (const record of records) {
      const { id, vhost, name } = record.definition;
      this.records.set(id, record);
      log.error(
        { id, vhost, queue: name },
        "quarantined messages that etcd does not account for; see 'leveret quarantine'",
      );
    }
    await store.writeMetadata(records.map((record) => [QUARANTINE_PREFIX + record.definition.id, record]));
  }

  /** Call when etcd defines the queue. Its storage is an ordinary replica from then on. */
  releaseReplica(id: string): void {
    if (!this.records.has(id)) return;
    for (const log of this.context.store.getOrCreateQueue(id).logs.values()) log.deliveredWatermark = log.nextSequence;
    this.deleteRecord(id).catch(() => {});
  }

  discardReplica(id: string): Promise<void> {
    this.dropStorage(id);
    return this.deleteRecord(id);
  }

  private mustPreserve(id: string): boolean {
    const { store, tombstones } = this.context;
    return !tombstones.has(id) && store.queues.has(id) && countRecords(store.getOrCreateQueue(id)) > 0;
  }

  private dropStorage(id: string): void {
    for (const storageId of [id, getTermHistoryId(id)]) this.context.store.dropQueue(storageId);
  }

  private async deleteRecord(id: string): Promise<void> {
    const { store } = this.context;
    this.records.delete(id);
    await Promise.all([store.writeMetadata([[QUARANTINE_PREFIX + id, undefined]]), waitUntilDurable(store)]);
  }
}
