import type { IncomingMessage } from 'node:http';
import type { Context, Hono, MiddlewareHandler } from 'hono';
import type { Exchange } from '../../broker/routing/exchange.ts';
import type { Queue } from '../../broker/queue.ts';
import type { VhostSession } from '../../broker/session.ts';
import type { Vhost } from '../../broker/vhost.ts';
import type { HttpLogin } from '../security/authenticator.ts';
import type { Principal, Role } from '../security/principal.ts';
import { createBadRequestError, requireFound } from './api-error.ts';
import { createSpellingValidator } from './request-schemas.ts';
import { type Listing, createListResponse } from './listing.ts';

export type ApiEnvironment = {
  /** `target` is the path and query as received. A client's request has `incoming`, and the feed's has `login`. */
  Bindings: { target: string; incoming?: IncomingMessage; login?: HttpLogin };
  Variables: { caller: Principal };
};

/** The routes under `/api`. Each requires a management tag, and any GET can be subscribed to. */
export type Api = Hono<ApiEnvironment>;
export type RequestContext = Context<ApiEnvironment>;

/** Returns the path's `:vhost`, if it is visible to the caller. */
export const getPathVhost = (context: RequestContext): Vhost =>
  context.var.caller.getVisibleVhost(context.req.param('vhost')!);

/** The path's `:vhost` if it has one, and otherwise all that the caller sees. */
export const getPathVhosts = (context: RequestContext): Vhost[] =>
  context.req.param('vhost') === undefined ? context.var.caller.listVisibleVhosts() : [getPathVhost(context)];

/** Creates a session in the path's `:vhost`, with the caller's permissions. */
export const createPathSession = (context: RequestContext): VhostSession =>
  context.var.caller.createSession(context.req.param('vhost')!);

/** Returns the path's `:queue`, without checking resource permissions. */
export const getPathQueue = (context: RequestContext): Queue =>
  requireFound(getPathVhost(context).queues.get(context.req.param('queue')!));

/** The path's `:queue`, if the caller may read its messages. */
export const getReadableQueue = (context: RequestContext): Queue =>
  createPathSession(context).getQueue(getPathQueue(context).name, 'read');

export function getPathExchangeName(context: RequestContext, parameter = 'exchange'): string {
  const name = context.req.param(parameter)!;
  return name === 'amq.default' ? '' : name;
}

/** Returns the path's `:exchange`, without checking resource permissions. */
export const getPathExchange = (context: RequestContext, parameter?: string): Exchange =>
  requireFound(getPathVhost(context).exchanges.get(getPathExchangeName(context, parameter)));

/** Rejects a misspelt name or value, which would turn `if-empty=true` into an unconditional delete. */
export function parseQueryFlag(context: RequestContext, parameter: string): boolean {
  createSpellingValidator([parameter])(context.req.query());
  const value = context.req.query(parameter)?.toLowerCase() ?? 'false';
  if (value !== 'true' && value !== 'false') throw createBadRequestError(`${parameter} must be true or false`);
  return value === 'true';
}

export const createNoContentResponse = (): Response => new Response(null, { status: 204 });
export const createPutResponse = (isNew: boolean): Response => new Response(null, { status: isNew ? 201 : 204 });

export function respondWithList<Model>(
  context: RequestContext,
  models: readonly Model[],
  listing: Listing<Model>,
): Promise<Response> {
  return createListResponse(context.req.query(), models, listing);
}

/** Returns middleware that rejects a caller without `role`. */
export function requireRole(role: Role): MiddlewareHandler<ApiEnvironment> {
  return (context, next) => {
    context.var.caller.requireRole(role);
    return next();
  };
}
