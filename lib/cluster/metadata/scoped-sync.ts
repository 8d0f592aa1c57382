import type { Connectivity } from '../connectivity.ts';
import { type ClusterContext, mayBeRunning } from '../context.ts';
import type { Link } from '../transport/link.ts';
import { defineRpc, ignoreUnreachable, type Rpc } from '../transport/rpc.ts';
import type { ConflictDetector } from './scoped-conflicts.ts';
import type { Operation, Owner, QueueOperation } from './scoped-operations.ts';
import type { ScopedTable } from './scoped-table.ts';

const SNAPSHOT_BATCH_SIZE = 250;
const LINK_TIMEOUT_MS = 3000;
const CHECK_INTERVAL_MS = 100;

/** `head` is the revision of the shared definitions that the owner had applied. `sequence` orders its updates. */
type Update = { owner: Owner; head: number; sequence: number; operations: Operation[] };

/** False if an operation conflicts with what the receiver has, and undefined if the update may not have arrived. */
type Response = boolean | undefined;

/** The link that carries this node's updates to another, and the node at its far end, which may be a relay. */
type Route = { link: Link; nextNode: string; snapshot?: Promise<unknown> };

/** `hasSnapshot` is unset while some of the owner's queues may be missing. */
type RemoteOwner = Owner & { sequence: number; hasSnapshot?: true };

/** Sends this node's operations to the reachable nodes, and executes theirs. Each new route starts with a snapshot. */
export class ScopedSync {
  private readonly context: ClusterContext;
  private readonly connectivity: Connectivity;
  private readonly table: ScopedTable;
  private readonly conflicts: ConflictDetector;
  private readonly requestUpdate: Rpc<Update, boolean>;
  private readonly requestRelay: Rpc<{ target: string; update: Update }, Response>;
  private readonly requestSnapshot: Rpc<string, void>;
  private readonly routes = new Map<string, Route>();
  private readonly owners = new Map<string, RemoteOwner>();
  private readonly pendingRequests = new Set<Promise<unknown>>();
  private sequence = 0;

  constructor(context: ClusterContext, connectivity: Connectivity, table: ScopedTable, conflicts: ConflictDetector) {
    const { peers, clock } = context;
    this.context = context;
    this.connectivity = connectivity;
    this.table = table;
    this.conflicts = conflicts;
    this.requestUpdate = defineRpc(peers, 'scoped-update', (update: Update) => this.receiveUpdate(update));
    this.requestRelay = defineRpc(peers, 'scoped-relay', ({ target, update }) =>
      this.requestUpdate(target, update).catch(ignoreUnreachable),
    );
    this.requestSnapshot = defineRpc(peers, 'scoped-snapshot', (node: string) => this.resendSnapshot(node));
    connectivity.on('change', () => this.updateRoutes());
    peers.on('change', () => {
      this.updateRoutes();
      table.applyBlocked();
    });
    clock.scheduleInterval(CHECK_INTERVAL_MS, () => {
      this.updateRoutes();
      this.deleteEndedOwners();
    });
  }

  /** Resolves, once every reachable node has executed the operations, to whether none reported a conflict. */
  async broadcastOperations(operations: QueueOperation[]): Promise<boolean> {
    const responses = Promise.all(this.routes.keys().map((node) => this.sendUpdate(node, operations)));
    return !(await this.trackRequest(responses)).includes(false);
  }

  /** Resolves once the pending broadcasts and snapshot requests have settled. */
  async waitForPendingRequests(): Promise<void> {
    await Promise.allSettled(this.pendingRequests);
  }

  private trackRequest<Result>(request: Promise<Result>): Promise<Result> {
    this.pendingRequests.add(request);
    return request.finally(() => this.pendingRequests.delete(request));
  }

  private async sendUpdate(target: string, operations: Operation[]): Promise<Response> {
    const { self, definitions } = this.context;
    const route = this.routes.get(target)!;
    const owner = { node: self.node, run: self.run };
    const update = { owner, head: definitions.head, sequence: ++this.sequence, operations };
    const request =
      route.nextNode === target
        ? this.requestUpdate(target, update)
        : this.requestRelay(route.nextNode, { target, update });
    const response = await request.catch(ignoreUnreachable);
    if (response === undefined && this.routes.get(target) === route) this.routes.delete(target);
    return response;
  }

  private updateRoutes(): void {
    const { self, peers, members, log } = this.context;
    const logError = (error: unknown): void => log.warn({ err: error }, 'a snapshot of exclusive queues failed');
    for (const node of members.all.keys()) {
      const link = peers.getLink(node) ?? this.connectivity.findRelay(node);
      // A relay's link outlasts a restart of `node`, which then needs a snapshot on the same link.
      if (!link) this.routes.delete(node);
      if (!link || link === this.routes.get(node)?.link) continue;
      const route: Route = { link, nextNode: peers.nodes.find((peer) => peers.getLink(peer) === link)! };
      this.routes.set(node, route);
      route.snapshot = this.sendSnapshot(node).catch(logError);
      const owner = this.owners.get(node);
      if (owner?.hasSnapshot && owner.run === peers.getPeer(node)?.run) continue;
      this.trackRequest(this.requestSnapshot(node, self.node)).catch(ignoreUnreachable).catch(logError);
    }
  }

  private sendSnapshot(node: string): Promise<unknown> {
    const { table } = this;
    const queues = [...table.queues.values()].filter((queue) => table.isOwn(queue));
    const responses = [this.sendUpdate(node, [{ type: 'retain', ids: queues.map(({ id }) => id) }])];
    while (queues.length > 0) {
      const operations = queues
        .splice(-SNAPSHOT_BATCH_SIZE)
        .map(({ id, timestamp, definitions, bindings }): Operation => {
          const bindingDefinitions = Array.from(bindings.values(), ({ definition }) => definition);
          return { type: 'restore', id, timestamp, definitions, bindings: bindingDefinitions };
        });
      responses.push(this.sendUpdate(node, operations));
    }
    return Promise.all(responses);
  }

  /** A link that comes up meanwhile starts with a snapshot anyway. */
  private async resendSnapshot(node: string): Promise<void> {
    const { peers } = this.context;
    if (peers.getLink(node)) this.routes.delete(node);
    else await peers.changed.waitUntil(() => peers.getLink(node) !== undefined, LINK_TIMEOUT_MS);
    this.updateRoutes();
    await this.routes.get(node)?.snapshot;
  }

  private async receiveUpdate({ owner, head, sequence, operations }: Update): Promise<boolean> {
    const { table, owners } = this;
    if (owners.get(owner.node)?.run !== owner.run) this.deleteOwner(owner.node);
    const remoteOwner = owners.getOrInsert(owner.node, { ...owner, sequence });
    // The update was sent on an earlier route, and the snapshot on the current route supersedes it.
    if (sequence < remoteOwner.sequence) return true;
    remoteOwner.sequence = sequence;
    if (operations[0].type === 'retain') remoteOwner.hasSnapshot = true;
    for (const operation of operations) table.executeOperation(owner, head, operation);
    // A node that is still loading has no clients.
    if (!table.applyToBroker) return true;
    if (operations.some((operation) => table.isBlocked(operation))) {
      // A node that cannot catch up lacks the exchange or the vhost, and so routes nothing through it.
      if (!(await this.context.definitions.waitForRevision(head))) return true;
      table.applyBlocked();
    }
    return !operations.some((operation) => this.conflicts.hasConflict(operation));
  }

  private deleteEndedOwners(): void {
    const { context, connectivity } = this;
    for (const { node, run } of this.owners.values()) {
      // A node that has just started may send before its link from here is up, or etcd's watch has reported it.
      const isConnecting = !context.peers.getPeer(node) && !context.peers.isUnreachable(node);
      if (!isConnecting && !mayBeRunning(context, node, run) && !connectivity.findRelay(node, run))
        this.deleteOwner(node);
    }
  }

  private deleteOwner(node: string): void {
    if (this.owners.delete(node)) this.table.deleteQueues(({ owner }) => owner.node === node);
  }
}
