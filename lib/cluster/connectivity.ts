import { EventEmitter } from 'node:events';
import type { ClusterContext } from './context.ts';
import type { Link, Substream, SubstreamHandler } from './transport/link.ts';
import type { Incarnation } from './replication/assignment.ts';

const SERVICE = 'connectivity';
const CHECK_INTERVAL_MS = 100;
/** The nodes detect one failure at different times, so a report can name a failed node for up to this long. */
const RELAY_DELAY_MS = 400;

/** `peers` are the nodes to which `node` has a link in both directions. */
type LinkReport = { node: string; peers: Incarnation[] };
type Dependencies = Pick<ClusterContext, 'self' | 'peers' | 'members' | 'clock'>;

/**
 * Exchanges link reports with the connected nodes, to distinguish a network partition from a node failure. Emits
 * `change` only while a member is unreachable, because the reports affect nothing otherwise.
 */
export class Connectivity extends EventEmitter<{ change: [] }> {
  private readonly dependencies: Dependencies;
  private readonly reportsByNode = new Map<string, LinkReport>();
  private readonly sentReports = new WeakMap<Link, { substream: Substream<LinkReport>; json?: string }>();
  private readonly disconnectedSince = new Map<string, number>();
  /** The members that have had no link for `RELAY_DELAY_MS`. */
  private readonly relayTargets = new Set<string>();

  constructor(dependencies: Dependencies) {
    super();
    const { peers, clock } = (this.dependencies = dependencies);
    peers.serve(SERVICE, () => this.createReportHandler());
    peers.on('change', () => this.broadcastReport());
    clock.scheduleInterval(CHECK_INTERVAL_MS, () => this.updateRelayTargets());
  }

  /** Returns the peers that `node` reports, or undefined unless it has a link to this node in both directions. */
  getReportedPeers(node: string): readonly Incarnation[] | undefined {
    return this.dependencies.peers.getPeer(node) && this.reportsByNode.get(node)?.peers;
  }

  /** Returns the link to a node that reaches `target`, to which this node has none. With `run`, only that process counts. */
  findRelay(target: string, run?: string): Link | undefined {
    if (!this.relayTargets.has(target)) return undefined;
    const { peers, members } = this.dependencies;
    const isTarget = (peer: Incarnation): boolean => peer.node === target && peer.run === (run ?? peer.run);
    const relays = peers.nodes.filter((node) => this.getReportedPeers(node)?.some(isTarget));
    const relay = relays.find((node) => !members.getLeavingState(node)) ?? relays.at(0);
    return relay === undefined ? undefined : peers.getLink(relay);
  }

  private createReportHandler(): SubstreamHandler<LinkReport> {
    let lastReport: LinkReport | undefined;
    return {
      receive: (report) => {
        this.reportsByNode.set(report.node, (lastReport = report));
        this.handleReportChange();
      },
      onClose: () => {
        // A newer link from the same node may have replaced lastReport.
        if (!lastReport || this.reportsByNode.get(lastReport.node) !== lastReport) return;
        this.reportsByNode.delete(lastReport.node);
        this.handleReportChange();
      },
    };
  }

  private handleReportChange(): void {
    const { peers, members } = this.dependencies;
    this.broadcastReport();
    if (members.names.some((node) => peers.isUnreachable(node))) this.emit('change');
  }

  private broadcastReport(): void {
    const { self, peers } = this.dependencies;
    const connectedNodes = peers.nodes.filter((node) => this.reportsByNode.has(node));
    const report: LinkReport = { node: self.node, peers: connectedNodes.map((node) => peers.getPeer(node)!) };
    const json = JSON.stringify(report);
    for (const node of peers.nodes) {
      const sent = this.sentReports.getOrInsertComputed(peers.getLink(node)!, (link) => ({
        substream: link.open({ service: SERVICE }, { receive() {}, onClose() {} }),
      }));
      if (sent.json !== json) sent.substream.send(report);
      sent.json = json;
    }
  }

  private updateRelayTargets(): void {
    const { self, peers, members, clock } = this.dependencies;
    for (const node of members.all.keys()) {
      if (node === self.node || peers.getPeer(node)) {
        this.disconnectedSince.delete(node);
        this.relayTargets.delete(node);
      } else if (!this.relayTargets.has(node)) {
        if (clock.now - this.disconnectedSince.getOrInsert(node, clock.now) < RELAY_DELAY_MS) continue;
        this.relayTargets.add(node);
        this.emit('change');
      }
    }
  }
}
