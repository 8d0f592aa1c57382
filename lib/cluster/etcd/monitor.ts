import { setTimeout as sleep } from 'node:timers/promises';
import { getErrorMessage } from '../../support/errors.ts';
import type { Logger } from '../../support/logger.ts';
import { chooseCompactionRevision, CRITICAL_USAGE, type RevisionSample, SHARED_RETENTION_MS } from './compaction.ts';
import { EtcdRejectionError, isEtcdRejection } from './errors.ts';
import type { EtcdClient } from './client.ts';
import type { Keyspace } from './keyspace.ts';

const POLL_INTERVAL_MS = 2000;
const QUOTA_REFRESH_MS = 60_000;
/** etcd walks its whole index to find other users' keys. */
const SHARING_RECHECK_MS = 600_000;
const MAINTENANCE_TIMEOUT_MS = 120_000;
const MAX_RECOVERY_BACKOFF_MS = 600_000;
/** etcd's default, assumed for compaction if a member's metrics are not readable. */
const DEFAULT_QUOTA_BYTES = 2 * 1024 ** 3;

/** The sizes are those of the member that is nearest to its quota. `problems` is empty if etcd is healthy. */
export type EtcdStatus = {
  alarms: string[];
  size_bytes?: number;
  size_in_use_bytes?: number;
  quota_bytes?: number;
  problems: string[];
};

type EtcdAlarm = { memberID: string; alarm: string };
type StatusResponse = { header: { revision: string }; dbSize: string; dbSizeInUse: string };
type MemberStatus = {
  endpoint: string;
  revision: number;
  sizeBytes: number;
  usedBytes: number;
  quotaBytes: number | undefined;
  /** `usedBytes` as a share of the quota. */
  usage: number;
};

/** Polls etcd's alarms and size, compacts its history, and clears a NOSPACE alarm. */
export class EtcdMonitor {
  /** Whether this node does the cluster's maintenance. Unset while it starts, when it only clears NOSPACE. */
  isCoordinator: (() => boolean) | undefined = undefined;
  private readonly keyspace: Keyspace;
  private readonly client: EtcdClient;
  private readonly log: Logger;
  private readonly quotas = new Map<string, { bytes: number | undefined; readAtMs: number }>();
  private readonly samples: RevisionSample[] = [];
  private fullestMember: MemberStatus | undefined = undefined;
  private alarms: EtcdAlarm[] = [];
  private compactedRevision = 0;
  private sharedUntilMs = 0;
  private recoveryBackoffMs = POLL_INTERVAL_MS;
  private nextRecoveryAtMs = 0;
  private lastError: string | undefined = undefined;

  constructor(keyspace: Keyspace, log: Logger) {
    this.keyspace = keyspace;
    this.client = keyspace.client;
    this.log = log;
  }

  /** Returns the result of the latest poll. */
  getStatus(): EtcdStatus {
    const { sizeBytes, usedBytes, quotaBytes, usage = 0 } = this.fullestMember ?? {};
    const { suspension } = this.client;
    const alarms = [...new Set(this.alarms.map(({ alarm }) => alarm))];
    const problems = alarms.map((alarm) => `etcd has the alarm ${alarm}`);
    if (quotaBytes && usage >= CRITICAL_USAGE) problems.push(`etcd uses ${usedBytes} of its ${quotaBytes} quota bytes`);
    if (suspension) problems.push(`etcd is not used: ${suspension}`);
    return { alarms, size_bytes: sizeBytes, size_in_use_bytes: usedBytes, quota_bytes: quotaBytes, problems };
  }

  /** Runs until the etcd client closes. */
  async run(): Promise<void> {
    while (!this.client.isClosed) {
      try {
        await this.poll();
        this.lastError = undefined;
      } catch (error) {
        const message = getErrorMessage(error);
        if (message !== this.lastError && !this.client.isClosed) this.log.warn(`etcd maintenance failed: ${message}`);
        this.lastError = message;
      }
      await sleep(POLL_INTERVAL_MS, undefined, { ref: false });
    }
  }

  private async poll(): Promise<void> {
    const members = await this.readMembers();
    if (members.length === 0) return;
    const [fullest] = members;
    const response = await this.client.callEndpoint<{ alarms?: EtcdAlarm[] }>(
      fullest.endpoint,
      'maintenance/alarm',
      {},
    );
    this.alarms = response.alarms ?? [];
    this.fullestMember = fullest;
    this.recordSample(fullest);
    if (this.client.suspension || this.isCoordinator?.() === false) return;
    if (this.alarms.some(({ alarm }) => alarm === 'NOSPACE')) return this.recoverSpace(members);
    this.recoveryBackoffMs = POLL_INTERVAL_MS;
    if (this.isCoordinator && !this.client.unavailableReason) await this.compactIfDue(fullest);
  }

  /**
   * Returns the members that respond, by descending usage. Throws if one rejects the request, as it may for a user
   * without the role root.
   */
  private async readMembers(): Promise<MemberStatus[]> {
    function ignoreOutage(error: unknown): [] {
      if (error instanceof EtcdRejectionError) throw error;
      return [];
    }
    const members = await Promise.all(
      this.client.endpoints.map((endpoint) => this.readMember(endpoint).catch(ignoreOutage)),
    );
    return members.flat().sort((a, b) => b.usage - a.usage);
  }

  private async readMember(endpoint: string): Promise<MemberStatus> {
    const status = await this.client.callEndpoint<StatusResponse>(endpoint, 'maintenance/status', {});
    const quotaBytes = await this.readQuota(endpoint);
    const [revision, sizeBytes, usedBytes] = [status.header.revision, status.dbSize, status.dbSizeInUse].map(Number);
    const usage = usedBytes / (quotaBytes ?? DEFAULT_QUOTA_BYTES);
    return { endpoint, revision, sizeBytes, usedBytes, quotaBytes, usage };
  }

  /** Before 3.6, etcd reports its quota only as a metric. An operator may raise it in response to an alarm. */
  private async readQuota(endpoint: string): Promise<number | undefined> {
    const cached = this.quotas.get(endpoint);
    const isFresh = cached && performance.now() - cached.readAtMs < QUOTA_REFRESH_MS;
    if (isFresh && this.getStatus().problems.length === 0) return cached.bytes;
    const metrics = await this.client.readMetrics(endpoint).catch(() => '');
    const value = Number(/^etcd_server_quota_backend_bytes (\S+)$/m.exec(metrics)?.[1]);
    const bytes = value > 0 ? value : cached?.bytes;
    this.quotas.set(endpoint, { bytes, readAtMs: performance.now() });
    return bytes;
  }

  private recordSample({ revision, usage }: MemberStatus): void {
    const { samples } = this;
    const timeMs = performance.now();
    samples.push({ timeMs, revision, usage });
    while (samples.length > 1 && samples[1].timeMs <= timeMs - SHARED_RETENTION_MS) samples.shift();
  }

  private async compactIfDue({ endpoint }: MemberStatus): Promise<void> {
    const input = { samples: this.samples, compactedRevision: this.compactedRevision, isShared: false };
    if (chooseCompactionRevision(input) === undefined) return;
    const revision = chooseCompactionRevision({ ...input, isShared: await this.checkSharing() });
    if (revision !== undefined) await this.compactHistory(endpoint, revision);
  }

  private async checkSharing(): Promise<boolean> {
    if (performance.now() < this.sharedUntilMs) return true;
    const isShared = await this.keyspace.mayHaveOtherUsers();
    if (isShared) this.sharedUntilMs = performance.now() + SHARING_RECHECK_MS;
    return isShared;
  }

  private async compactHistory(endpoint: string, revision: number): Promise<void> {
    try {
      await this.client.callEndpoint(endpoint, 'kv/compaction', { revision, physical: true }, MAINTENANCE_TIMEOUT_MS);
    } catch (error) {
      if (!isEtcdRejection(error, 'compacted')) throw error;
    }
    this.compactedRevision = revision;
  }

  /**
   * etcd's documented procedure: compact, defragment each member, disarm. Defragmentation blocks a member, so it is
   * done only under the alarm, when etcd accepts no writes from anyone.
   */
  private async recoverSpace(members: MemberStatus[]): Promise<void> {
    const { client, log } = this;
    if (performance.now() < this.nextRecoveryAtMs) return;
    this.nextRecoveryAtMs = performance.now() + this.recoveryBackoffMs;
    this.recoveryBackoffMs = Math.min(2 * this.recoveryBackoffMs, MAX_RECOVERY_BACKOFF_MS);
    await this.compactHistory(members[0].endpoint, members[0].revision);
    for (const { endpoint } of members) {
      await client.callEndpoint(endpoint, 'maintenance/defragment', {}, MAINTENANCE_TIMEOUT_MS);
    }
    const { endpoint, sizeBytes, quotaBytes = DEFAULT_QUOTA_BYTES } = (await this.readMembers()).at(0) ?? members[0];
    if (sizeBytes >= quotaBytes) {
      throw new Error(`${sizeBytes} bytes remain after compaction, quota ${quotaBytes}; raise --quota-backend-bytes`);
    }
    for (const alarm of this.alarms.filter(({ alarm: name }) => name === 'NOSPACE')) {
      await client.callEndpoint(endpoint, 'maintenance/alarm', { action: 'DEACTIVATE', ...alarm });
    }
    log.warn({ sizeBytes, quotaBytes }, 'compacted and defragmented etcd, and cleared its NOSPACE alarm');
  }
}
