import type { RebalanceOptions, RebalanceStatus } from './status-types.ts';
import { AmqpError } from '../../message/amqp-error.ts';
import { getErrorMessage } from '../../support/errors.ts';
import { defineRpc, ignoreUnreachable, type Rpc } from '../transport/rpc.ts';
import type { ClusterQueueManager } from '../queues/cluster-queue-manager.ts';
import { requireCapability } from '../require-capability.ts';
import { requireWritableEtcd } from '../etcd/write-probe.ts';
import type { LeadershipTransfers } from './leadership-transfers.ts';
import { defineMoveTargetCheck, type MoveTargetCheck } from './move-target-check.ts';
import { RebalanceJob } from './rebalance-job.ts';

const BROADCAST_INTERVAL_MS = 1000;
/** A rebalance fails if its coordinator has sent no state for this long. */
const COORDINATOR_TIMEOUT_MS = 5000;

type RebalanceState = { status: RebalanceStatus; targets: [id: string, replicas: string[]][] };

/**
 * Runs one rebalance at a time in the cluster. Its coordinator broadcasts the moves in progress. They are
 * kept only in memory and expire, so a rebalance that has failed moves nothing later.
 */
export class Rebalancer {
  /** The status of the latest rebalance that this node has received. */
  status: RebalanceStatus | undefined = undefined;
  private readonly host: ClusterQueueManager;
  private readonly leadershipTransfers: LeadershipTransfers;
  private readonly checkMoveTarget: MoveTargetCheck;
  private readonly sendState: Rpc<RebalanceState, void>;
  private readonly requestCancellation: Rpc<null, void>;
  private job: RebalanceJob | undefined = undefined;
  private receivedAt = 0;
  private lastBroadcast: Promise<unknown> = Promise.resolve();

  constructor(host: ClusterQueueManager, leadershipTransfers: LeadershipTransfers) {
    const { peers, clock } = host.context;
    this.host = host;
    this.leadershipTransfers = leadershipTransfers;
    this.checkMoveTarget = defineMoveTargetCheck(host);
    this.sendState = defineRpc(peers, 'rebalance state', (state: RebalanceState) => this.receiveState(state));
    this.requestCancellation = defineRpc(peers, 'cancel rebalance', async () => {
      this.job?.finish('cancelled');
      await this.lastBroadcast;
    });
    clock.scheduleInterval(BROADCAST_INTERVAL_MS, () =>
      this.job?.isRunning ? this.broadcastState(this.job) : this.expireState(),
    );
  }

  /** Resolves once the rebalance has ended, or with `wait: false` once it has started. */
  async start(options: RebalanceOptions): Promise<RebalanceStatus> {
    const { context } = this.host;
    await requireWritableEtcd(context);
    if (!options.leaders_only) requireCapability(context, 'replica-moves');
    if (this.status?.state === 'running') {
      throw new AmqpError(
        'PRECONDITION_FAILED',
        `node '${this.status.node}' is running a rebalance; wait, or cancel it`,
      );
    }
    const job: RebalanceJob = new RebalanceJob(this.host, this.leadershipTransfers, this.checkMoveTarget, () =>
      this.broadcastState(job),
    );
    this.broadcastState((this.job = job));
    const finished = this.runJob(job, options);
    if (options.wait !== false) await finished;
    await this.lastBroadcast;
    return job.status;
  }

  async cancel(): Promise<void> {
    if (this.status?.state !== 'running') throw new AmqpError('NOT_FOUND', 'no rebalance is running');
    await this.requestCancellation(this.status.node, null);
  }

  private async runJob(job: RebalanceJob, options: RebalanceOptions): Promise<void> {
    try {
      await job.run(options);
      job.finish('done');
    } catch (error) {
      job.finish('failed', error instanceof AmqpError ? error.detail : getErrorMessage(error));
    }
    this.host.context.log[job.status.state === 'failed' ? 'warn' : 'info'](job.status, 'a rebalance has ended');
  }

  private broadcastState({ status, targets }: RebalanceJob): void {
    const { self, peers, log } = this.host.context;
    const state = { status: { ...status }, targets: [...targets] };
    const requests = [self.node, ...peers.nodes].map((node) => this.sendState(node, state).catch(ignoreUnreachable));
    this.lastBroadcast = Promise.all(requests).catch((error: unknown) => {
      log.debug({ err: error }, 'a node did not accept the rebalance state');
    });
  }

  private receiveState({ status, targets }: RebalanceState): void {
    const { placement, queues, context } = this.host;
    if (this.status?.state === 'running' && this.status.node !== status.node) {
      // Of two rebalances that started together, that of the node whose name sorts first continues.
      if (status.state !== 'running' || status.node > this.status.node) return;
      this.job?.finish('failed', `node '${status.node}' started a rebalance at the same time`);
    }
    this.status = status;
    this.receivedAt = context.clock.now;
    const changedIds = new Set(placement.moveTargets.keys()).symmetricDifference(new Map(targets));
    placement.moveTargets = new Map(targets);
    for (const id of changedIds) queues.get(id)?.reconcile();
  }

  private expireState(): void {
    const { status } = this;
    if (status?.state !== 'running' || this.host.context.clock.now - this.receivedAt < COORDINATOR_TIMEOUT_MS) return;
    const error = `node '${status.node}', which coordinated it, has sent no state for ${COORDINATOR_TIMEOUT_MS} ms`;
    this.receiveState({ status: { ...status, state: 'failed', error }, targets: [] });
  }
}
