import { hostname } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Store } from '../../storage/store.ts';
import { getErrorMessage } from '../../support/errors.ts';
import type { Logger } from '../../support/logger.ts';
import { StartupError } from '../../support/startup-error.ts';
import { isEtcdRejection } from '../etcd/errors.ts';
import type { Keyspace, KeyWrite } from '../etcd/keyspace.ts';
import { waitUntilDurable } from '../durability.ts';
import type { JoinResult } from './join-validation.ts';
import {
  APPLIED_PREFIX,
  GENERATIONS_PREFIX,
  type DirectoryGenerations,
  MEMBER_PREFIX,
  type ClusterMember,
  ONLINE_PREFIX,
  type NodeLease,
} from '../etcd/keys.ts';
import type { Membership } from './membership.ts';
import type { RollbackGuard } from './rollback-guard.ts';

const LEASE_SECONDS = 5;
const RENEW_INTERVAL_MS = 1000;
/** Renewals between generations. A directory that is rolled back by more than this interval is detected. */
const RENEWALS_PER_GENERATION = 10;

type Dependencies = {
  keyspace: Keyspace;
  store: Store;
  guard: RollbackGuard;
  log: Logger;
  onEvicted(error: Error): void;
};

/** Reserves this node's name in etcd while it runs. No message guarantee depends on the lease. */
export class Registration {
  /** Set once the directory reflects all deletions up to the revision that it returns. */
  getAppliedRevision: (() => number) | undefined = undefined;
  private readonly dependencies: Dependencies;
  private readonly membership: Membership;
  private readonly otherGenerations: DirectoryGenerations;
  private readonly member: ClusterMember;
  private readonly nodeLease: NodeLease;
  private lease: string | undefined = undefined;
  /** Forces a rewrite of `nodeLease`, which fails the comparison of a write that is still in flight. */
  private isNodeLeaseInDoubt = false;
  private renewalsUntilGeneration = RENEWALS_PER_GENERATION;
  private pendingPublish: Promise<unknown> = Promise.resolve();
  private readonly stopController = new AbortController();

  constructor(dependencies: Dependencies, { self, membership, otherGenerations }: JoinResult, member: ClusterMember) {
    this.dependencies = dependencies;
    this.membership = membership;
    this.otherGenerations = otherGenerations;
    this.member = member;
    this.nodeLease = { run: self.run, machine: hostname(), address: member.address };
  }

  async start(): Promise<void> {
    const { keyspace } = this.dependencies;
    const { machine, address } = this.nodeLease;
    const deadline = performance.now() + (LEASE_SECONDS + 2) * 1000;
    for (;;) {
      const { value, revision } = await keyspace.get(ONLINE_PREFIX + this.membership.node);
      const leaseHolder = value as NodeLease | undefined;
      // This process has bound the lease holder's port, so the holder has exited.
      const isFree =
        !leaseHolder ||
        leaseHolder.run === this.nodeLease.run ||
        (leaseHolder.machine === machine && leaseHolder.address === address);
      if (isFree && (await this.writeState(revision, true))) break;
      if (leaseHolder && performance.now() > deadline) throw this.createNameInUseError(leaseHolder);
      await sleep(200);
    }
    void this.renewUntilStopped();
  }

  /** If it rejects, the previous state holds. etcd may still apply the write, which the next renewal then reverts. */
  async announceLeaving(leaving: NodeLease['leaving']): Promise<void> {
    const previous = this.nodeLease.leaving;
    this.nodeLease.leaving = leaving;
    try {
      await this.publishState(false);
    } catch (error) {
      if (this.nodeLease.leaving === leaving) this.nodeLease.leaving = previous;
      this.isNodeLeaseInDoubt = true;
      this.scheduleGeneration();
      throw error;
    }
  }

  /** Advances the generation at the next renewal. Call it after a change whose rollback in etcd could lose messages. */
  scheduleGeneration(): void {
    this.renewalsUntilGeneration = 0;
  }

  async stop(): Promise<void> {
    const { keyspace } = this.dependencies;
    this.stopController.abort();
    if (this.lease === undefined || keyspace.client.unavailableReason) return;
    await this.publishState(true);
    await keyspace.revokeLease(this.lease);
  }

  private async renewUntilStopped(): Promise<void> {
    const { keyspace, log } = this.dependencies;
    const { signal } = this.stopController;
    let isEtcdUnavailable = false;
    while (await sleep(RENEW_INTERVAL_MS, true, { signal }).catch(() => false)) {
      try {
        if (this.lease !== undefined && !(await keyspace.renewLease(this.lease))) this.lease = undefined;
        if (signal.aborted) return;
        if (this.lease === undefined || isEtcdUnavailable || --this.renewalsUntilGeneration <= 0)
          await this.publishState(true);
        if (isEtcdUnavailable) log.info('etcd is back');
        isEtcdUnavailable = false;
      } catch (error) {
        if (signal.aborted) return;
        if (!isEtcdUnavailable) log.warn(getErrorMessage(error));
        isEtcdUnavailable = true;
      }
    }
  }

  private publishState(advancesGeneration: boolean): Promise<void> {
    const published = this.pendingPublish.then(async () => {
      const { value, revision } = await this.dependencies.keyspace.get(ONLINE_PREFIX + this.membership.node);
      const leaseHolder = value as NodeLease | undefined;
      if (leaseHolder && leaseHolder.run !== this.nodeLease.run)
        return this.dependencies.onEvicted(this.createNameInUseError(leaseHolder));
      const isPresent = !this.isNodeLeaseInDoubt && JSON.stringify(leaseHolder) === JSON.stringify(this.nodeLease);
      if (await this.writeState(revision, advancesGeneration, isPresent)) this.isNodeLeaseInDoubt &&= isPresent;
    });
    this.pendingPublish = published.catch(() => {});
    return published;
  }

  private async writeState(revision: number, advancesGeneration: boolean, isPresent = false): Promise<boolean> {
    const { keyspace, store, guard } = this.dependencies;
    const { membership, nodeLease } = this;
    const { node, disk } = membership;
    const writes: KeyWrite[] = [];
    // The generation in etcd is the evidence of a rollback, so it is replaced only as it was verified.
    const alsoUnchanged = advancesGeneration ? [await guard.verifyEtcd()] : [];
    if (advancesGeneration) {
      this.renewalsUntilGeneration = RENEWALS_PER_GENERATION;
      const generation = ++membership.mark;
      const appliedRevision = this.getAppliedRevision?.();
      await Promise.all([guard.saveRecords(), waitUntilDurable(store)]);
      writes.push({ key: GENERATIONS_PREFIX + node, value: { ...this.otherGenerations, [disk]: generation } });
      if (appliedRevision !== undefined) writes.push({ key: APPLIED_PREFIX + node, value: appliedRevision });
    }
    if (!isPresent || this.lease === undefined) {
      const lease = (this.lease ??= await keyspace.grantLease(LEASE_SECONDS));
      writes.push(
        { key: MEMBER_PREFIX + node, value: this.member },
        { key: ONLINE_PREFIX + node, value: nodeLease, lease },
      );
    }
    const { isDone } = await keyspace
      .compareAndSwap({ key: ONLINE_PREFIX + node, revision, writes, alsoUnchanged })
      .catch((error: unknown) => {
        if (!isEtcdRejection(error, 'lease-expired')) throw error;
        this.lease = undefined;
        return { isDone: false };
      });
    if (isDone && advancesGeneration) {
      membership.markInEtcd = membership.mark;
      await guard.saveRecords();
    }
    return isDone;
  }

  private createNameInUseError({ machine, address }: NodeLease): Error {
    const { node } = this.membership;
    return new StartupError(
      `a node named '${node}' is running already, on ${machine} at ${address}; choose another --node`,
    );
  }
}
