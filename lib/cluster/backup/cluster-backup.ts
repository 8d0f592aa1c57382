import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { getStorageKey } from '../../broker/definitions/store.ts';
import type { Change, Definition } from '../../broker/definitions/types.ts';
import { AmqpError } from '../../message/amqp-error.ts';
import { BACKUP_ORIGIN_KEY, type BackupOrigin, encodeJsonFrame, BackupFrameKind } from '../../storage/backup/stream.ts';
import { forEachYielding, iterateBatches } from '../../runtime/time-slicing.ts';
import { formatCount } from '../../support/pluralize.ts';
import { ignoreUnreachable } from '../transport/rpc.ts';
import type { ClusterQueue } from '../queues/cluster-queue.ts';
import type { ClusterQueueManager } from '../queues/cluster-queue-manager.ts';
import { requireCapability } from '../require-capability.ts';
import { readMembership } from '../membership/membership.ts';
import { HEAD_KEY } from '../etcd/keys.ts';
import { MAX_CONFIRM_PAUSE_MS, NodeSnapshots, SNAPSHOT_TIMEOUT_MS } from './node-snapshots.ts';
import { chooseSources, findCompleteReplicas, type ReportsByNode } from './sources.ts';

/** Long enough for a failover. */
const RETRY_TIMEOUT_MS = 4000;
const RETRY_INTERVAL_MS = 250;
const DEFINITIONS_PER_FRAME = 1000;
const MAX_NAMED_QUEUES = 20;

/** The durable definitions, and by node the ids of the queues to take from its snapshot. */
type BackupContents = { definitions: Definition[]; sources: Map<string, string[]> };

function createMissingQueuesError(queues: ClusterQueue[]): AmqpError {
  const names = queues
    .slice(0, MAX_NAMED_QUEUES)
    .map(({ queue, assignment }) => `${queue.resourceDescription} (last led by '${assignment.leader}')`);
  if (queues.length > MAX_NAMED_QUEUES) names.push("and others that 'leveret cluster status' lists");
  return new AmqpError(
    'RESOURCE_ERROR',
    `the backup would lack ${formatCount(queues.length, 'queue')} without a reachable leader: ${names.join(', ')}`,
  );
}

/**
 * Backs up all durable queues as of one consistent cut. Each node pauses its confirms before it takes its snapshot,
 * and none resumes until all have one. The broker removes a message that it transfers only after the target has
 * confirmed it, so the cut has the message in the source, in the target, or in both.
 */
export class ClusterBackup {
  private readonly host: ClusterQueueManager;
  private readonly snapshots: NodeSnapshots;

  constructor(host: ClusterQueueManager) {
    this.host = host;
    this.snapshots = new NodeSnapshots(host);
  }

  /** Throws before the first frame if a queue would be missing. */
  async *generateFrames(getDefinitions: () => Iterable<Change>): AsyncGenerator<Buffer, void> {
    const { id, definitions, sources } = await this.createSnapshotsWithRetry(getDefinitions);
    const { snapshots } = this;
    const renewAll = (): void => void Promise.allSettled(sources.keys().map((node) => snapshots.renew(node, id)));
    const renewal = setInterval(renewAll, SNAPSHOT_TIMEOUT_MS / 4).unref();
    try {
      const origin: BackupOrigin = { cluster: (await readMembership(this.host.context.store))!.cluster };
      yield encodeJsonFrame(BackupFrameKind.values, [[BACKUP_ORIGIN_KEY, origin]]);
      for await (const batch of iterateBatches(definitions, DEFINITIONS_PER_FRAME)) {
        yield encodeJsonFrame(
          BackupFrameKind.values,
          batch.map((definition) => [getStorageKey(definition), definition]),
        );
      }
      for (const [node, queueIds] of sources) {
        yield encodeJsonFrame(BackupFrameKind.node, queueIds);
        for (let frame; (frame = await snapshots.readFrame(node, id)) !== null;) yield Buffer.from(frame, 'base64');
        this.closeSnapshots(id, [node]);
      }
      yield encodeJsonFrame(BackupFrameKind.end, null);
    } finally {
      clearInterval(renewal);
      this.closeSnapshots(id, [...sources.keys()]);
    }
  }

  private async createSnapshotsWithRetry(
    getDefinitions: () => Iterable<Change>,
  ): Promise<BackupContents & { id: string }> {
    const { context } = this.host;
    for (const deadline = performance.now() + RETRY_TIMEOUT_MS; ; await sleep(RETRY_INTERVAL_MS)) {
      const id = randomUUID();
      const nodes = [context.self.node, ...context.peers.nodes];
      let contents: BackupContents | undefined;
      requireCapability(context, 'cluster-backup', nodes);
      try {
        contents = await this.createSnapshots(id, nodes, getDefinitions);
        return { id, ...contents };
      } catch (error) {
        if (performance.now() > deadline) throw error;
      } finally {
        this.closeSnapshots(
          id,
          nodes.filter((node) => !contents?.sources.has(node)),
        );
      }
    }
  }

  private async createSnapshots(
    id: string,
    nodes: string[],
    getDefinitions: () => Iterable<Change>,
  ): Promise<BackupContents> {
    const { host, snapshots } = this;
    const downQueues = [...host.queues.values()].filter(({ queue, isDown }) => isDown && queue.isDurable);
    if (downQueues.length > 0) throw createMissingQueuesError(downQueues);
    if (nodes.length < host.context.members.all.size) await this.requireCurrentDefinitions();

    const responses = await Promise.all(nodes.map((node) => snapshots.create(node, id).catch(ignoreUnreachable)));
    // Read during the pause, so that the definitions include every queue that has confirmed a transferred message.
    const definitions = [...getDefinitions()].filter(({ durable }) => durable).map(({ definition }) => definition);
    const durableQueues = [...host.queues.values()].filter(({ queue }) => queue.isDurable);
    const respondingNodes = nodes.filter((_node, index) => responses[index]);
    const werePaused = await Promise.all(respondingNodes.map((node) => snapshots.resumeConfirms(node, id)));
    if (werePaused.includes(false)) {
      throw new AmqpError(
        'RESOURCE_ERROR',
        `the nodes did not all take their snapshots within ${MAX_CONFIRM_PAUSE_MS} ms`,
      );
    }
    const reports = new Map(
      respondingNodes.map((node) => [
        node,
        new Map(responses[nodes.indexOf(node)]!.map((report) => [report.id, report])),
      ]),
    );
    return { definitions, sources: chooseSources(await this.findCandidates(durableQueues, reports), respondingNodes) };
  }

  /** With a member unreachable, this node may be the one that is partitioned, and only etcd can tell. */
  private async requireCurrentDefinitions(): Promise<void> {
    const { keyspace, definitions, self } = this.host.context;
    if (await definitions.waitForRevision((await keyspace.get(HEAD_KEY)).revision)) return;
    throw new AmqpError('RESOURCE_ERROR', `node '${self.node}' cannot read the latest definitions from etcd`);
  }

  /** By queue id, the nodes from which the queue can be taken. */
  private async findCandidates(queues: ClusterQueue[], reports: ReportsByNode): Promise<Map<string, string[]>> {
    const candidates = new Map<string, string[]>();
    const missingQueues: ClusterQueue[] = [];
    await forEachYielding(queues, (queue) => {
      const { id, assignment, isDown } = queue;
      const nodes = findCompleteReplicas(id, assignment.epoch, reports);
      // A queue that its first leader did not have yet was declared during the pause, and has confirmed nothing.
      const isNew = assignment.epoch === 1 && !isDown && reports.get(assignment.leader)?.has(id) === false;
      if (nodes.length > 0) candidates.set(id, nodes);
      else if (!isNew) missingQueues.push(queue);
    });
    if (missingQueues.length > 0) throw createMissingQueuesError(missingQueues);
    return candidates;
  }

  /** A snapshot that cannot be closed now expires. */
  private closeSnapshots(id: string, nodes: string[]): void {
    void Promise.allSettled(nodes.map((node) => this.snapshots.close(node, id)));
  }
}
