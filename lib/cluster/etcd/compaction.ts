/** etcd's revision, and the share of its quota in use, at `timeMs` of a monotonic clock. */
export type RevisionSample = { timeMs: number; revision: number; usage: number };

export type CompactionInput = {
  /** Oldest first. The last one is the present. */
  samples: readonly RevisionSample[];
  compactedRevision: number;
  /** Whether etcd has, or may have, keys outside this cluster's prefix. */
  isShared: boolean;
};

/** The history that Kubernetes keeps, and so the least that programs written for etcd expect. */
export const SHARED_RETENTION_MS = 300_000;
const DEDICATED_RETENTION_MS = 30_000;
const EMERGENCY_RETENTION_MS = 1000;
const MIN_ROUTINE_REVISIONS = 1000;
const HIGH_USAGE = 0.5;
export const CRITICAL_USAGE = 0.8;

function getRetentionMs({ samples, isShared }: CompactionInput): number {
  const { usage } = samples.at(-1)!;
  // Live data can keep usage high, and compaction frees none of that. So half the headroom must have gone recently.
  const lowestUsage = Math.min(...samples.map((sample) => sample.usage));
  if (usage >= Math.max(CRITICAL_USAGE, (1 + lowestUsage) / 2)) return EMERGENCY_RETENTION_MS;
  if (!isShared) return DEDICATED_RETENTION_MS;
  return usage >= HIGH_USAGE ? SHARED_RETENTION_MS : Infinity;
}

/**
 * Returns the revision to compact to, if any. A compaction discards the history of all of etcd's users, so a shared
 * etcd is compacted only on its way to the quota, where it would reject their writes too.
 */
export function chooseCompactionRevision(input: CompactionInput): number | undefined {
  const { samples, compactedRevision } = input;
  const { timeMs: nowMs, usage } = samples.at(-1)!;
  const cutoffMs = nowMs - getRetentionMs(input);
  const revision = samples.findLast(({ timeMs }) => timeMs <= cutoffMs)?.revision ?? 0;
  return revision - compactedRevision >= (usage >= HIGH_USAGE ? 1 : MIN_ROUTINE_REVISIONS) ? revision : undefined;
}
