import type { Broker } from '../../broker/broker.ts';
import { checkNewName, createRandomToken } from '../../broker/definitions/names.ts';
import { type Change, createPutChange, createRemoveChange } from '../../broker/definitions/types.ts';
import type { Queue } from '../../broker/queue.ts';
import type { QuarantineControl, QuarantinedQueueInfo, RecoveryBody } from '../admin/quarantine-types.ts';
import { AmqpError } from '../../message/amqp-error.ts';
import { type ClusterContext, getConnectedNode } from '../context.ts';
import { defineRpc, ignoreUnreachable, type Rpc, NodeUnreachableError } from '../transport/rpc.ts';
import { type Assignment, getReplicaId } from '../replication/assignment.ts';
import type { LocalQuarantine } from './local-quarantine.ts';
import { getParentDefinition, type QuarantineRecord } from './records.ts';
import { isHistoryPrefix, type LogHistory, readHistories } from './replica-copy.ts';

/** The logs that hold bookkeeping records instead of messages. */
const METADATA_LOGS = new Set(['seen']);

/** `appendCount` is the number of records ever appended, which orders the replicas of one queue. */
type QuarantinedReplica = QuarantineRecord & {
  node: string;
  messageCount: number;
  appendCount: number;
  histories: LogHistory[];
};

const getQueueId = ({ definition }: QuarantineRecord): string => getParentDefinition(definition).id;

/** Returns the replica on `preferredNode`, or else the most advanced one. */
const chooseSource = (replicas: QuarantinedReplica[], preferredNode: string | undefined): QuarantinedReplica =>
  replicas.find(({ node }) => node === preferredNode) ?? replicas.toSorted((a, b) => b.appendCount - a.appendCount)[0];

function describeQueue(replicas: QuarantinedReplica[]): QuarantinedQueueInfo {
  const { id, vhost, name } = getParentDefinition(replicas[0].definition);
  const counts = new Map<string, number>();
  for (const { node, messageCount } of replicas) counts.set(node, (counts.get(node) ?? 0) + messageCount);
  const time = Math.min(...replicas.map((replica) => replica.time));
  return { id, vhost, name, time, replicas: Array.from(counts, ([node, messages]) => ({ node, messages })) };
}

/** Lists, recovers and discards the quarantined queues of all nodes. */
export class QuarantineAdmin implements QuarantineControl {
  /** The first assignments of the queues that are being recovered, by id. */
  readonly assignments = new Map<string, Assignment>();
  private readonly context: ClusterContext;
  private readonly broker: Broker;
  private readonly requestReplicas: Rpc<null, QuarantinedReplica[]>;
  private readonly requestDiscard: Rpc<string, void>;
  /** Moves a node's replica to another id. Resolves to false if its disk is full. */
  private readonly requestSplit: Rpc<{ id: string; token: string }, boolean>;

  constructor(context: ClusterContext, broker: Broker, local: LocalQuarantine) {
    const { self, peers, store } = context;
    this.context = context;
    this.broker = broker;
    this.requestReplicas = defineRpc(peers, 'quarantine-list', () =>
      Array.from(local.records, ([id, record]) => {
        const logs = [...store.getOrCreateQueue(id).logs.values()].filter(({ name }) => !METADATA_LOGS.has(name));
        const messageCount = logs.reduce((sum, log) => sum + log.count, 0);
        const appendCount = logs.reduce((sum, log) => sum + log.nextSequence, 0);
        return { ...record, node: self.node, messageCount, appendCount, histories: readHistories(store, id) };
      }),
    );
    this.requestDiscard = defineRpc(peers, 'quarantine-discard', async (queueId: string) => {
      const matches = [...local.records].filter(([, record]) => getQueueId(record) === queueId);
      await Promise.all(matches.map(([id]) => local.discardReplica(id)));
    });
    this.requestSplit = defineRpc(peers, 'quarantine-split', async ({ id, token }) => {
      const record = local.records.get(id);
      if (record && (await local.addCopy(record, token)) === undefined) return false;
      if (local.records.has(id)) await local.discardReplica(id);
      return true;
    });
  }

  async listQueues(): Promise<QuarantinedQueueInfo[]> {
    return Array.from(Map.groupBy(await this.collectReplicas(), getQueueId).values(), describeQueue);
  }

  async recoverQueue(id: string, { name, node }: RecoveryBody): Promise<void> {
    const { members, log } = this.context;
    const unreachable = members.names.find((member) => !getConnectedNode(this.context, member));
    if (node === undefined && unreachable !== undefined) {
      throw new AmqpError(
        'PRECONDITION_FAILED',
        `node '${unreachable}' is unreachable and may have the latest replica; start it, or name the node to recover from`,
      );
    }
    if (name !== undefined) checkNewName('queue', name);
    const replicas = await this.findReplicas(id);
    if (node !== undefined && !replicas.some((replica) => replica.node === node)) {
      throw new AmqpError('NOT_FOUND', `node '${node}' has no quarantined replica of queue ${id}`);
    }
    const byStorageId = Map.groupBy(replicas, ({ definition }) => definition.id);
    try {
      const token = createRandomToken();
      for (const [storageId, group] of byStorageId) {
        const source = chooseSource(group, node);
        await this.splitDivergedReplicas(group, source, token);
        this.assignments.set(storageId, this.createAssignment(group, source));
      }
      await this.defineQueue(replicas.find(({ bindings }) => bindings.length > 0) ?? replicas[0], name);
    } finally {
      for (const storageId of byStorageId.keys()) this.assignments.delete(storageId);
    }
    log.warn(describeQueue(replicas), 'an operator has recovered a quarantined queue');
  }

  async discardQueue(id: string): Promise<void> {
    const info = describeQueue(await this.findReplicas(id));
    await Promise.all(info.replicas.map(({ node }) => this.requestDiscard(node, id)));
    this.context.log.warn(info, 'an operator has discarded a quarantined queue');
  }

  private async collectReplicas(): Promise<QuarantinedReplica[]> {
    const { self, peers } = this.context;
    const nodes = [self.node, ...peers.nodes].sort();
    const responses = await Promise.all(nodes.map((node) => this.requestReplicas(node, null).catch(ignoreUnreachable)));
    return responses.flatMap((replicas) => replicas ?? []);
  }

  private async findReplicas(id: string): Promise<QuarantinedReplica[]> {
    const replicas = (await this.collectReplicas()).filter((replica) => getQueueId(replica) === id);
    if (replicas.length === 0) throw new AmqpError('NOT_FOUND', `no quarantined queue has the id '${id}'`);
    return replicas;
  }

  /** A replica with records that `source` never had stays quarantined, under an id of its own. */
  private async splitDivergedReplicas(
    replicas: QuarantinedReplica[],
    source: QuarantinedReplica,
    token: string,
  ): Promise<void> {
    for (const { node, definition, histories } of replicas) {
      if (node === source.node || isHistoryPrefix(histories, source.histories)) continue;
      if (await this.requestSplit(node, { id: definition.id, token: `${token}-${node}` })) continue;
      throw new AmqpError('RESOURCE_ERROR', `node '${node}' has no disk space for a copy of its diverged replica`);
    }
  }

  /** The replica on `node` leads. The others are synchronized from it. */
  private createAssignment(replicas: QuarantinedReplica[], { node }: QuarantinedReplica): Assignment {
    const leader = getConnectedNode(this.context, node);
    if (!leader) throw new NodeUnreachableError(node);
    const copies = replicas.map((replica) => replica.node);
    return { leader: node, run: leader.run, epoch: 1, copies, inSync: [getReplicaId(leader, false)], minInSync: 1 };
  }

  private async defineQueue(record: QuarantineRecord, newName: string | undefined): Promise<void> {
    const { broker } = this;
    const original = getParentDefinition(record.definition);
    const internalQueue = broker.vhosts.get(original.vhost)?.internalQueues.get(original.name);
    if (internalQueue && internalQueue.definition.hidden?.partition === undefined) {
      if (newName === undefined) return this.replaceInternalQueue(internalQueue, original.id);
      throw new AmqpError('PRECONDITION_FAILED', `internal queue '${original.name}' cannot be renamed`);
    }
    const name = newName ?? original.name;
    await broker.define((): Change[] => {
      const vhost = broker.vhosts.get(original.vhost);
      if (!vhost) throw new AmqpError('PRECONDITION_FAILED', `create vhost '${original.vhost}' first`);
      if (original.hidden) {
        throw new AmqpError(
          'PRECONDITION_FAILED',
          `declare ${vhost.describeResource('exchange', original.hidden.of)} first`,
        );
      }
      // The definition transaction runs again if the response to its etcd write was lost.
      if (vhost.queues.get(name)?.definition.id === original.id) return [];
      if (vhost.queues.has(name) || vhost.queues.values().some(({ definition }) => definition.id === original.id)) {
        throw new AmqpError(
          'PRECONDITION_FAILED',
          `${vhost.describeResource('queue', name)} exists; choose another name`,
        );
      }
      // Under another name, the bindings would duplicate the traffic of the queue that has the original one.
      const bindings = record.bindings.filter(({ source }) => name === original.name && vhost.exchanges.has(source));
      return [{ ...original, name, durable: true }, ...bindings].map((definition) => createPutChange(definition));
    });
  }

  /** Replaces the queue of an exchange's delayed messages, or of a vhost's prepared ones, if it is empty. */
  private async replaceInternalQueue(queue: Queue, id: string): Promise<void> {
    const { broker } = this;
    const isClosed = await broker.coordinator!.closeQueue(queue, { ifEmpty: true });
    await broker.define(() => {
      const { definition, vhost, name } = queue;
      if (vhost.internalQueues.get(name)?.definition.id === id) return [];
      if (queue.isDeleted || !isClosed()) throw new AmqpError('RESOURCE_ERROR', `queue '${name}' has changed; retry`);
      return [createRemoveChange(definition), createPutChange({ ...definition, id })];
    });
  }
}
