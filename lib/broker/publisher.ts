import { AmqpError } from '../message/amqp-error.ts';
import { fieldTypeNames } from '../message/field-values.ts';
import { propertyFlags } from '../message/properties.ts';
import { MAX_TTL_MS } from './arguments.ts';
import { REPLY_QUEUE } from './direct-replies.ts';
import type { Exchange } from './routing/exchange.ts';
import { Route } from './routing/route.ts';
import { validateDelay } from './routing/delay-header.ts';
import { PREPARED_EXCHANGE } from './routing/deferred-names.ts';
import { resolvePreparedTarget } from './routing/prepare-headers.ts';
import {
  editMessage,
  getExpirationMs,
  getHeader,
  getHeaderStrings,
  type Message,
  type MessageEdits,
  getPropertyFlags,
  getStringProperty,
} from '../message/message.ts';
import type { ConfirmTracker } from './confirm-tracker.ts';
import type { VhostSession } from './session.ts';

const CHECKED_PROPERTIES = propertyFlags.expiration | propertyFlags.userId;
const MAX_CACHED_EXCHANGES = 100;

/** The routing keys in a CC or BCC header. */
export function getCopyKeys(message: Message, header: 'CC' | 'BCC'): string[] {
  const field = getHeader(message, header);
  if (field?.type === 'A') return getHeaderStrings(message, header);
  if (!field || field.type === 'V') return [];
  throw new AmqpError(
    'PRECONDITION_FAILED',
    `invalid message: {unacceptable_type_in_header,"${header}",${fieldTypeNames[field.type]}}`,
  );
}

/** Checks and routes what one client publishes. */
export class Publisher {
  /** Set while the client consumes from `amq.rabbitmq.reply-to`. */
  replyAddress: string | undefined = undefined;
  private readonly session: VhostSession;
  private readonly preparedExchange: Exchange | undefined;
  /** Exchanges that this user may write to with any routing key, as of `userStoreVersion`. */
  private readonly allowed = new Set<Exchange>();
  private lastAllowed: Exchange | undefined = undefined;
  private userStoreVersion = -1;

  constructor(session: VhostSession) {
    this.session = session;
    this.preparedExchange = session.vhost.exchanges.get(PREPARED_EXCHANGE);
  }

  /** Throws if the message may not be published. `hasRouteHeaders` is the result of validating its properties. */
  route(message: Message, hasRouteHeaders: boolean): Route {
    const { broker, vhost } = this.session;
    const route = broker.routes.getRoute(vhost, message);
    if (route.exchange !== this.lastAllowed || broker.userStore.version !== this.userStoreVersion)
      this.authorize(route);
    const flags = getPropertyFlags(message);
    if (flags & CHECKED_PROPERTIES) this.checkProperties(message);
    if (flags & propertyFlags.replyTo && this.replyAddress === undefined && requestsDirectReply(message)) {
      throw new AmqpError('PRECONDITION_FAILED', 'fast reply consumer does not exist');
    }
    if (route.mayDelay) validateDelay(message);
    return hasRouteHeaders || route.exchange === this.preparedExchange ? this.routeByHeaders(route, message) : route;
  }

  send(route: Route, message: Message, hasRouteHeaders: boolean, tracker: ConfirmTracker): void {
    const { broker } = this.session;
    broker.messageCounters.published++;
    broker.messageCounters.routed += route.targets.length;
    broker.bodySizes.add(message.bodyBytes);
    const edits = hasRouteHeaders || this.replyAddress !== undefined ? this.getEdits(message) : undefined;
    if (!edits) return route.publish(message, tracker);
    const edited = editMessage(broker.store.arena, message, edits);
    route.publish(edited, tracker);
    edited.slab.release();
  }

  private routeByHeaders(route: Route, message: Message): Route {
    const copyKeys = [...getCopyKeys(message, 'CC'), ...getCopyKeys(message, 'BCC')];
    if (!this.allowed.has(route.exchange))
      for (const key of copyKeys) this.session.requireTopicPermission('write', route.exchange, key);
    const keys = [route.routingKey, ...copyKeys];
    const headerRoute = new Route(this.session.vhost, route.exchange, keys, message);
    const deferredTarget = resolvePreparedTarget(this.session, route.exchange.name, keys, message);
    if (deferredTarget) headerRoute.divertTo(deferredTarget);
    return headerRoute;
  }

  private getEdits(message: Message): MessageEdits | undefined {
    const replyTo = requestsDirectReply(message) ? this.replyAddress : undefined;
    const headers = getHeader(message, 'BCC') && { BCC: null };
    return replyTo || headers
      ? { properties: { replyTo, headers }, bccKeys: getHeaderStrings(message, 'BCC') }
      : undefined;
  }

  private authorize({ exchange, routingKey }: Route): void {
    const { session } = this;
    if (session.broker.userStore.version !== this.userStoreVersion || this.allowed.size > MAX_CACHED_EXCHANGES) {
      this.userStoreVersion = session.broker.userStore.version;
      this.allowed.clear();
      this.lastAllowed = undefined;
    }
    if (!this.allowed.has(exchange)) {
      session.requirePermission('write', 'exchange', exchange.name);
      if (exchange.definition.internal) {
        throw new AmqpError(
          'ACCESS_REFUSED',
          `cannot publish to internal ${session.vhost.describeResource('exchange', exchange.name)}`,
        );
      }
      if (session.hasTopicRules(exchange)) return session.requireTopicPermission('write', exchange, routingKey);
      this.allowed.add(exchange);
    }
    this.lastAllowed = exchange;
  }

  private checkProperties(message: Message): void {
    const expiration = getExpirationMs(message);
    if (expiration !== Infinity && !(expiration <= MAX_TTL_MS)) {
      const actual = getStringProperty(message, propertyFlags.expiration);
      throw new AmqpError(
        'PRECONDITION_FAILED',
        `invalid expiration '${actual}': expected milliseconds in decimal digits, up to ${MAX_TTL_MS}`,
      );
    }
    const { user, broker } = this.session;
    const userId = getStringProperty(message, propertyFlags.userId);
    if (userId === undefined || user === undefined || userId === user) return;
    if (broker.userStore.users.get(user)?.tags.includes('impersonator')) return;
    throw new AmqpError(
      'PRECONDITION_FAILED',
      `user_id property set to '${userId}' but authenticated user was '${user}'`,
    );
  }
}

const requestsDirectReply = (message: Message): boolean =>
  getStringProperty(message, propertyFlags.replyTo) === REPLY_QUEUE;
