import { SESSION_PREFIX } from '../../auth/session-prefix.ts';
import { AmqpError } from '../../message/amqp-error.ts';
import { mapYielding } from '../../runtime/time-slicing.ts';
import { defineRpc, type Rpc } from '../transport/rpc.ts';
import type { ClusterQueueManager } from '../queues/cluster-queue-manager.ts';

/** The maximum pause of confirms. It is below the timeout after which a leader stops waiting for a follower. */
export const MAX_CONFIRM_PAUSE_MS = 3000;
/** A snapshot keeps the node from deleting files, so it is closed if its coordinator does not renew it. */
export const SNAPSHOT_TIMEOUT_MS = 60_000;

/** `replicaId` is absent if the replica is corrupt, and `inSync` unless it leads. */
export type ReplicaReport = { id: string; epoch: number; replicaId?: string; inSync?: string[] };

type Snapshot = {
  frames: AsyncGenerator<Buffer, void>;
  /** Reading the first frame is what takes the snapshot. */
  firstFrame: Promise<IteratorResult<Buffer, void>> | undefined;
  releaseConfirms: () => boolean;
  expiry: NodeJS.Timeout;
};

/** Snapshots of each node's store, taken and read from any node. Every request's input is the id of the backup. */
export class NodeSnapshots {
  /** Pauses the node's confirms, takes the snapshot, and reports the replicas in it. */
  readonly create: Rpc<string, ReplicaReport[]>;
  /** Resolves to whether confirms were still paused. */
  readonly resumeConfirms: Rpc<string, boolean>;
  /** The next frame of the node's backup stream in base64, or null after the last. */
  readonly readFrame: Rpc<string, string | null>;
  readonly renew: Rpc<string, void>;
  readonly close: Rpc<string, void>;
  private readonly host: ClusterQueueManager;
  private readonly snapshots = new Map<string, Snapshot>();

  constructor(host: ClusterQueueManager) {
    const { peers } = host.context;
    this.host = host;
    this.create = defineRpc(peers, 'create snapshot', (id: string) => this.createLocal(id));
    this.resumeConfirms = defineRpc(peers, 'resume confirms', (id: string) => this.getLocal(id).releaseConfirms());
    this.readFrame = defineRpc(peers, 'read snapshot', (id: string) => this.readLocalFrame(id));
    this.renew = defineRpc(peers, 'renew snapshot', (id: string) => void this.getLocal(id).expiry.refresh());
    this.close = defineRpc(peers, 'close snapshot', (id: string) => this.closeLocal(id));
  }

  private async createLocal(id: string): Promise<ReplicaReport[]> {
    const { context, replicaManager } = this.host;
    const releaseConfirms = replicaManager.flushGate.suspend(MAX_CONFIRM_PAUSE_MS);
    const frames = context.store.createBackupStream([SESSION_PREFIX]);
    const firstFrame = frames.next();
    const expiry = setTimeout(() => void this.closeLocal(id), SNAPSHOT_TIMEOUT_MS).unref();
    this.snapshots.set(id, { frames, firstFrame, releaseConfirms, expiry });
    await firstFrame;
    return mapYielding(replicaManager.replicas, ([queueId, { assignment, replicaId, termHistory, leaderState }]) => ({
      id: queueId,
      epoch: assignment.epoch,
      replicaId: termHistory.isCorrupt ? undefined : replicaId,
      inSync: leaderState && assignment.inSync,
    }));
  }

  private getLocal(id: string): Snapshot {
    const snapshot = this.snapshots.get(id);
    if (snapshot) return snapshot;
    throw new AmqpError('RESOURCE_ERROR', `node '${this.host.context.self.node}' no longer has the backup's snapshot`);
  }

  private async readLocalFrame(id: string): Promise<string | null> {
    const snapshot = this.getLocal(id);
    const { value: frame } = await (snapshot.firstFrame ?? snapshot.frames.next());
    snapshot.firstFrame = undefined;
    return frame ? frame.toString('base64') : null;
  }

  private async closeLocal(id: string): Promise<void> {
    const snapshot = this.snapshots.get(id);
    if (!snapshot) return;
    this.snapshots.delete(id);
    clearTimeout(snapshot.expiry);
    snapshot.releaseConfirms();
    await snapshot.frames.return();
  }
}
