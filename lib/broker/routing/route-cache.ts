import { Slab } from '../../memory/slab.ts';
import {
  getEnvelopeStart,
  getExchangeName,
  type Message,
  getPropertiesStart,
  getRoutingKey,
} from '../../message/message.ts';
import type { Vhost } from '../vhost.ts';
import { Route } from './route.ts';

const SLOT_BITS = 13;
const SLOT_BYTES = 128;
/** For the routes in all slots together; 16 MiB. Otherwise many keys for one wide fanout would take gigabytes. */
const MAX_REFERENCE_COUNT = 2 << 20;
/** A route this small is cached whatever the others take. */
const SMALL_ROUTE_REFERENCE_COUNT = 64;
const SWEEP_DELAY_MS = 1000;

/**
 * Caches routes by the bytes of exchange and routing key, so that most publishes decode no string. Each envelope maps
 * to one slot, and is stored on its second consecutive miss there, so keys that never repeat evict nothing.
 */
export class RouteCache {
  private readonly envelopes = Slab.wrap(Buffer.alloc(SLOT_BYTES << SLOT_BITS));
  private readonly routes = Array.from<Route | undefined>({ length: 1 << SLOT_BITS });
  /** No two vhosts ever have the same routing version, so a match also proves the vhost. */
  private readonly versions = new Float64Array(1 << SLOT_BITS);
  /** The hash of the envelope that last missed each slot. */
  private readonly misses = new Int32Array(1 << SLOT_BITS);
  private referenceCount = 0;
  private lastSlot = 0;
  private hasRepeated = false;
  private lastExchange = '';
  private isSweepScheduled = false;

  /** Throws if the message's exchange does not exist. */
  getRoute(vhost: Vhost, message: Message): Route {
    const { view } = message.slab;
    // The two bytes before the envelope are zero in a client's message, and make the shortest one a whole word.
    const startOffset = getEnvelopeStart(message) - 2;
    const lastWord = getPropertiesStart(message) - 4;
    if (this.hasRepeated && this.matchesSlot(this.lastSlot, vhost, view, startOffset, lastWord))
      return this.routes[this.lastSlot]!;

    let hash = Math.imul(view.getInt32(lastWord, true), 0x9e3779b1);
    for (let offset = startOffset; offset < lastWord; offset += 4) {
      hash = Math.imul(hash ^ (hash >>> 15) ^ view.getInt32(offset, true), 0x9e3779b1);
    }
    const slot = hash >>> (32 - SLOT_BITS);
    this.hasRepeated = slot === this.lastSlot;
    this.lastSlot = slot;
    if (this.matchesSlot(slot, vhost, view, startOffset, lastWord)) return this.routes[slot]!;

    const route = new Route(
      vhost,
      vhost.requireExchange(this.readExchangeName(message)),
      [getRoutingKey(message)],
      message,
    );
    const length = lastWord + 4 - startOffset;
    if (
      this.misses[slot] === hash &&
      length <= SLOT_BYTES &&
      !route.dependsOnMessage &&
      this.hasCapacity(vhost, route)
    ) {
      this.envelopes.copyFrom(message.slab, startOffset, length, slot * SLOT_BYTES);
      this.versions[slot] = vhost.routingVersion;
      this.setRoute(slot, route);
    }
    this.misses[slot] = hash;
    return route;
  }

  /** Call after a deletion: an outdated route is never used again, but keeps the queues that it led to in memory. */
  scheduleSweep(vhosts: ReadonlyMap<string, Vhost>): void {
    if (this.isSweepScheduled) return;
    this.isSweepScheduled = true;
    setTimeout(() => {
      this.isSweepScheduled = false;
      const current = new Set(Array.from(vhosts.values(), (vhost) => vhost.routingVersion));
      this.versions.forEach((version, slot) => {
        if (!current.has(version)) this.setRoute(slot, undefined);
      });
    }, SWEEP_DELAY_MS).unref();
  }

  private hasCapacity(vhost: Vhost, { referenceCount }: Route): boolean {
    if (referenceCount <= SMALL_ROUTE_REFERENCE_COUNT) return true;
    if (this.referenceCount + referenceCount <= MAX_REFERENCE_COUNT) return true;
    this.scheduleSweep(vhost.broker.vhosts);
    return false;
  }

  private setRoute(slot: number, route: Route | undefined): void {
    this.referenceCount += (route?.referenceCount ?? 0) - (this.routes[slot]?.referenceCount ?? 0);
    this.routes[slot] = route;
  }

  private matchesSlot(slot: number, vhost: Vhost, view: DataView, startOffset: number, lastWord: number): boolean {
    if (lastWord + 4 - startOffset > SLOT_BYTES || this.versions[slot] !== vhost.routingVersion) return false;
    const cached = this.envelopes.view;
    const shift = slot * SLOT_BYTES - startOffset;
    let difference = view.getInt32(lastWord, true) ^ cached.getInt32(lastWord + shift, true);
    for (let offset = startOffset; offset < lastWord; offset += 4)
      difference |= view.getInt32(offset, true) ^ cached.getInt32(offset + shift, true);
    return difference === 0;
  }

  /** Keys vary far more than exchanges do, and comparing a name costs less than decoding it. */
  private readExchangeName(message: Message): string {
    const { view } = message.slab;
    const name = this.lastExchange;
    const start = getEnvelopeStart(message) + 1;
    let isSame = view.getUint8(start - 1) === name.length;
    for (let index = 0; isSame && index < name.length; index++) {
      isSame = view.getInt8(start + index) === name.charCodeAt(index);
    }
    return isSame ? name : (this.lastExchange = getExchangeName(message));
  }
}
