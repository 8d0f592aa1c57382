import type { Broker } from '../../broker/broker.ts';
import { CascadeDelete } from '../../broker/definitions/cascade-delete.ts';
import type { Change } from '../../broker/definitions/types.ts';
import type { Exchange } from '../../broker/routing/exchange.ts';
import type { ClusterContext } from '../context.ts';

const SWEEP_INTERVAL_MS = 500;

/**
 * Removes the auto-delete exchanges that have lost their last binding and are still defined. No transaction covers both
 * an exchange and a node-scoped binding, which may be removed while etcd is unavailable, or when its node exits.
 */
export class AutoDeleteSweeper {
  private readonly unused = new Set<Exchange>();
  private readonly context: ClusterContext;
  private readonly broker: Broker;

  constructor(context: ClusterContext, broker: Broker) {
    this.context = context;
    this.broker = broker;
    let isSweeping = false;
    broker.on('change', (change) => this.recordChange(change));
    context.clock.scheduleInterval(SWEEP_INTERVAL_MS, () => {
      if (isSweeping) return;
      isSweeping = true;
      void this.sweepExchanges().finally(() => (isSweeping = false));
    });
  }

  /** Never rejects: what fails is retried at the next interval. */
  async sweepExchanges(): Promise<void> {
    const { self, keyspace, peers, members, log } = this.context;
    if (this.findUnused().length === 0 || keyspace.client.unavailableReason) return;
    // A running node without a link may have bindings that this one has not received.
    if (
      members.online
        .keys()
        .some((node) => node !== self.node && !peers.getPeer(node) && !peers.isConnectionRefused(node))
    )
      return;
    await this.broker
      .define(() =>
        this.findUnused()
          .reduce((cascade, exchange) => cascade.addEndpoint(exchange), new CascadeDelete())
          .getChanges(),
      )
      .catch((error: unknown) => log.debug({ err: error }, 'auto-delete exchanges could not be deleted yet'));
  }

  private findUnused(): Exchange[] {
    for (const exchange of this.unused) {
      const { vhost, name } = exchange.definition;
      if (this.broker.vhosts.get(vhost)?.exchanges.get(name) !== exchange) this.unused.delete(exchange);
    }
    return [...this.unused];
  }

  private recordChange({ definition }: Change): void {
    if (definition.kind !== 'binding') return;
    const source = this.broker.vhosts.get(definition.vhost)?.exchanges.get(definition.source);
    if (!source?.definition.autoDelete) return;
    if (source.outgoing.size === 0) this.unused.add(source);
    else this.unused.delete(source);
  }
}
