import type { LeaderState } from '../../../lib/cluster/replication/leader-state.ts';
import type { Log } from '../../../lib/storage/log/log.ts';
import type { QueueStore } from '../../../lib/storage/log/queue-store.ts';
import { getMessageNumber, createRecord } from './disk.ts';
import type { SimulatedProcess } from './process.ts';
import type { ReplicationCluster } from './replication-cluster.ts';

const LOG_NAMES = ['p0', 'p0', 'p0', 'p1', 'due'];
const OFFSET_KEY = -1;

export function listEntries(store: QueueStore) {
  return [...store.logs.values()].flatMap((log) => {
    const entries = [];
    for (let entry; (entry = log.read((entries.at(-1)?.entry.sequence ?? -1) + 1, () => {}));)
      entries.push({ log, entry });
    return entries;
  });
}

/** Runs operations on every process that considers itself leader, and tracks which messages must exist. */
export class Clients {
  /** Confirmed, and not acknowledged anywhere. */
  readonly requiredMessages = new Set<number>();
  readonly acknowledged = new Set<number>();
  confirmedCount = 0;
  private readonly cluster: ReplicationCluster;
  /** Pairs of messages written in one iteration to two logs, each mapped to the other. */
  private readonly atomicPairs = new Map<number, number>();
  /** By epoch and offset, the message that was written in the same iteration as that offset attribute. */
  private readonly messagesByAttribute = new Map<string, number>();
  private readonly delivered = new Set<number>();
  private readonly drainingLeaders = new WeakSet<LeaderState>();
  private readonly checkedLeaders = new WeakSet<LeaderState>();
  private publishCount = 0;
  private committedOffset = 0;
  private durableOffset = 0;

  constructor(cluster: ReplicationCluster) {
    this.cluster = cluster;
  }

  runRandomOperation({ replica: { leaderState, store } }: SimulatedProcess) {
    const { random } = this.cluster;
    if (!leaderState) return;
    const action = random.fraction();
    if (action < 0.5) this.publish(leaderState, random.pick(LOG_NAMES));
    else if (action < 0.6) {
      const [one, other] = [this.publish(leaderState, 'p0'), this.publish(leaderState, 'seen')];
      this.atomicPairs.set(one, other).set(other, one);
    } else if (action < 0.9) {
      for (const { log, entry } of listEntries(store).filter(() => random.chance(0.15))) {
        this.deliverUpTo(leaderState, log, entry.sequence);
        this.acknowledge(getMessageNumber(entry));
        log.settle(entry);
      }
    } else if (action < 0.97) {
      const offset = ++this.committedOffset;
      if (random.chance(0.5))
        this.messagesByAttribute.set(`${leaderState.assignment.epoch} ${offset}`, this.publish(leaderState, 'p1'));
      store.getOrCreateLog('group').setAttribute(OFFSET_KEY, offset, true);
      // No later leader overwrites this attribute.
      store.getOrCreateLog('group').setAttribute(OFFSET_KEY - leaderState.assignment.epoch, offset, true);
      leaderState.onDurable((isDurable) => isDurable && (this.durableOffset = offset));
    } else {
      for (const { log, entry } of listEntries(store))
        if (log.name === 'due') this.acknowledge(getMessageNumber(entry));
      store.dropLog('due');
    }
  }

  publish(leaderState: LeaderState, logName: string) {
    const message = ++this.publishCount;
    leaderState.store.getOrCreateLog(logName).append(createRecord(message), true);
    leaderState.onDurable((isDurable) => {
      if (!isDurable) return;
      this.confirmedCount++;
      if (!this.acknowledged.has(message)) this.requiredMessages.add(message);
      this.checkDisks();
    });
    return message;
  }

  transferLeadership({ replica }: SimulatedProcess, successor: string) {
    if (!replica.leaderState) return;
    this.drainingLeaders.add(replica.leaderState);
    replica.transferLeadership(successor);
  }

  /** The invariant: every confirmed message is on the disk of every replica that may become leader. */
  checkDisks() {
    for (const disk of this.cluster.inSyncDisks) {
      const stored = disk.getFlushedMessages();
      for (const message of this.requiredMessages)
        if (!stored.has(message)) this.fail(`disk ${disk.id} lacks confirmed message ${message}`);
    }
  }

  /** Checks that a new leader's logs are ordered, and contain all or none of the writes of each iteration. */
  checkLeader({ replica: { leaderState, store, assignment }, self }: SimulatedProcess) {
    if (!leaderState || this.checkedLeaders.has(leaderState) || assignment.epoch !== this.cluster.etcd.assignment.epoch)
      return;
    this.checkedLeaders.add(leaderState);
    const entries = listEntries(store).map(({ log, entry }) => ({ log, entry, message: getMessageNumber(entry) }));
    const stored = new Set(entries.map(({ message }) => message));
    for (const [index, { log, entry, message }] of entries.entries()) {
      if (this.delivered.has(message) && entry.sequence >= log.deliveredWatermark)
        this.fail(`${self.node} would not mark ${message} redelivered`);
      const before = entries[index - 1];
      if (before?.log === log && before.message >= message) this.fail(`${self.node} has ${message} out of order`);
      const pairedMessage = this.atomicPairs.get(message);
      if (pairedMessage && !stored.has(pairedMessage) && !this.acknowledged.has(pairedMessage))
        this.fail(`${self.node} has ${message} without ${pairedMessage}`);
    }
    for (const message of this.requiredMessages)
      if (!stored.has(message)) this.fail(`leader ${self.node} lacks confirmed message ${message}`);
    // Each body is one byte. With an overestimate, a byte limit would drop confirmed messages needlessly.
    for (const { name, count, bodyBytes } of store.logs.values())
      if (bodyBytes > count) this.fail(`${self.node} counts ${bodyBytes} bytes for ${count} in ${name}`);
    const offset = store.logs.get('group')?.attributes?.get(OFFSET_KEY) ?? 0;
    if (offset < this.durableOffset) this.fail(`${self.node} has a stale offset attribute: ${offset}`);
    // An intermediate leader may have truncated the message, and not yet have replaced the attribute.
    const pairedWrite = this.messagesByAttribute.get(`${assignment.epoch - 1} ${offset}`);
    if (pairedWrite && !stored.has(pairedWrite) && !this.acknowledged.has(pairedWrite))
      this.fail(`${self.node} has an offset attribute without message ${pairedWrite}`);
  }

  /** A draining leader delivers nothing, and the deliveries of a replaced leader cannot be known. */
  private deliverUpTo(leaderState: LeaderState, log: Log, last: number) {
    if (this.drainingLeaders.has(leaderState) || leaderState.assignment.epoch !== this.cluster.etcd.assignment.epoch)
      return;
    for (let entry; (entry = log.read(log.deliveredWatermark, () => {})) && entry.sequence <= last;) {
      this.delivered.add(getMessageNumber(entry));
      log.deliveredWatermark = entry.sequence + 1;
    }
  }

  private acknowledge(message: number) {
    this.acknowledged.add(message);
    this.requiredMessages.delete(message);
  }

  private fail(description: string) {
    throw new Error(`${description}: ${this.cluster.describe()}`);
  }
}
