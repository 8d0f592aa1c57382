import { EventEmitter } from 'node:events';
import type { Clock } from '../../runtime/clock.ts';
import type { KeyValue } from '../etcd/keyspace.ts';
import type { Peers } from '../transport/peers.ts';
import { AsyncCondition } from '../../runtime/async-condition.ts';
import { MEMBER_PREFIX, type ClusterMember, ONLINE_PREFIX, type NodeLease } from '../etcd/keys.ts';
import { selectByPrefix, type WatchCache } from '../metadata/etcd-watcher.ts';

/** After a node has been offline for this long, its replicas are recreated on other nodes. */
const OFFLINE_GRACE_MS = 10_000;

/** The cluster's members, and those of them that hold a lease in etcd. */
export class Members extends EventEmitter<{ change: [] }> implements WatchCache {
  readonly all = new Map<string, ClusterMember & { revision: number }>();
  readonly online = new Map<string, NodeLease>();
  /** Fires with each `change`. */
  readonly changed = new AsyncCondition();
  private readonly lastSeenAt = new Map<string, number>();
  private readonly offlineTooLong = new Set<string>();
  private readonly peers: Peers;

  constructor(peers: Peers, clock: Clock) {
    super();
    this.peers = peers;
    this.on('change', () => this.changed.notifyAll());
    clock.scheduleInterval(500, () => this.updateOfflineNodes(clock.now));
  }

  get names(): string[] {
    return [...this.all.keys()].sort();
  }

  getLeavingState(node: string): NodeLease['leaving'] {
    return this.online.get(node)?.leaving;
  }

  isOfflineTooLong(node: string): boolean {
    return this.offlineTooLong.has(node);
  }

  apply(items: KeyValue[]): void {
    const members = selectByPrefix(MEMBER_PREFIX, items);
    const nodeLeases = selectByPrefix(ONLINE_PREFIX, items);
    for (const { key: node, value, revision } of members) {
      const member = value as ClusterMember | undefined;
      if (member) this.all.set(node, { ...member, revision });
      else this.all.delete(node);
      this.peers.setAddress(node, member?.address);
    }
    for (const { key: node, value } of nodeLeases) {
      const nodeLease = value as NodeLease | undefined;
      if (nodeLease && nodeLease.run !== this.online.get(node)?.run) this.peers.reconnect(node);
      if (nodeLease) this.online.set(node, nodeLease);
      else this.online.delete(node);
    }
    if (members.length + nodeLeases.length > 0) this.emit('change');
  }

  reset(items: KeyValue[], revision: number): void {
    const kept = new Set(items.map(({ key }) => key));
    const known = [...this.all.keys()].flatMap((node) => [MEMBER_PREFIX + node, ONLINE_PREFIX + node]);
    this.apply([...known.filter((key) => !kept.has(key)).map((key) => ({ key, revision })), ...items]);
  }

  private updateOfflineNodes(now: number): void {
    let hasChanged = false;
    for (const node of this.all.keys()) {
      if (this.online.has(node) || !this.peers.isUnreachable(node) || !this.lastSeenAt.has(node))
        this.lastSeenAt.set(node, now);
      const isOfflineTooLong = now - this.lastSeenAt.get(node)! > OFFLINE_GRACE_MS;
      hasChanged ||= isOfflineTooLong !== this.offlineTooLong.has(node);
      if (isOfflineTooLong) this.offlineTooLong.add(node);
      else this.offlineTooLong.delete(node);
    }
    if (hasChanged) this.emit('change');
  }
}
