import type { Link } from './link.ts';

/** Each other node has at most one handshake in progress with this one. */
export const MAX_PENDING_HANDSHAKES = 64;

/** Bounds the number of accepted connections that have not authenticated. */
export class PendingHandshakes {
  private readonly remoteAddresses = new Map<Link, string | undefined>();

  /** Over the limit, closes the oldest connection of the address that has the most, so that a flood evicts itself. */
  add(link: Link, remoteAddress: string | undefined): void {
    const { remoteAddresses } = this;
    remoteAddresses.set(link, remoteAddress);
    if (remoteAddresses.size <= MAX_PENDING_HANDSHAKES) return;
    const groups = Map.groupBy(remoteAddresses.keys(), (pending) => remoteAddresses.get(pending));
    const [oldest] = groups.values().reduce((largest, group) => (group.length > largest.length ? group : largest));
    oldest.close(`more than ${MAX_PENDING_HANDSHAKES} unauthenticated connections`);
  }

  delete(link: Link): void {
    this.remoteAddresses.delete(link);
  }
}
