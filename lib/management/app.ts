import { Hono } from 'hono';
import { secureHeaders } from 'hono/secure-headers';
import { TrieRouter } from 'hono/router/trie-router';
import { ApiError, toApiError, createBadRequestError, createNotFoundError } from './http/api-error.ts';
import type { Api, ApiEnvironment, RequestContext } from './http/api.ts';
import { serveConsole } from './http/console-files.ts';
import { createStreamResponse } from './http/json-response.ts';
import type { Management } from './management.ts';
import { generateMetrics } from './metrics.ts';
import { ROUTES } from './routes/index.ts';
import { addSessionRoutes } from './routes/session.ts';
import type { Authenticator } from './security/authenticator.ts';
import { checkOrigin } from './security/origin-check.ts';

const SELF = ["'self'"];
const NONE = ["'none'"];
const SECURITY_HEADERS = secureHeaders({
  contentSecurityPolicy: {
    defaultSrc: NONE,
    scriptSrc: SELF,
    styleSrc: SELF,
    imgSrc: SELF,
    connectSrc: SELF,
    baseUri: NONE,
    formAction: NONE,
    frameAncestors: NONE,
  },
  xFrameOptions: 'DENY',
  // It would bind every other port of the host as well.
  strictTransportSecurity: false,
});

/** Routes by the path as it was sent: a parsed URL would resolve the name `..` as a dot segment. */
function parseRoutePath(target: string): string {
  return target
    .replace(/^https?:\/\/[^/]*|\?.*/gs, '')
    .replace(/^(\/api\/exchanges\/[^/]+)\/\//, '$1/amq.default/')
    .replace(/(?<=.)\/$/, '');
}

/** Hono would leave an invalid escape as it is, so `%E9` and `%25E9` would name the same object. */
function checkPercentEncoding(path: string): void {
  try {
    decodeURIComponent(path);
  } catch {
    throw createBadRequestError('the path must be percent-encoded UTF-8');
  }
}

function createMissingRouteError(app: Api, { req }: RequestContext): ApiError {
  const allowed = ['GET', 'PUT', 'POST', 'DELETE'].filter((method) =>
    app.router.match(method, req.path)[0].some(([[, route]]) => !route.path.endsWith('*')),
  );
  if (allowed.length === 0) return createNotFoundError();
  const allow = allowed.join(', ');
  return new ApiError(405, 'method_not_allowed', `this path takes ${allow}`, { allow });
}

export function createApp(management: Management, authenticator: Authenticator): Api {
  const { broker, config } = management;
  const app = new Hono<ApiEnvironment>({
    router: new TrieRouter(),
    getPath: (_request, options) => parseRoutePath(options!.env!.target),
  });
  app.onError((error, context) => {
    const apiError = toApiError(error);
    if (apiError) return context.json(apiError.body, apiError.status, apiError.headers);
    if (!context.env.incoming?.errored)
      broker.log.error({ err: error, path: context.req.path }, 'an HTTP request failed');
    return context.json({ error: 'internal_error', reason: 'see the broker log' }, 500);
  });
  app.use((context, next) => (context.env.incoming ? SECURITY_HEADERS(context, next) : next()));

  app.on('GET', ['/metrics', '/metrics/per-object'], async (context) => {
    const incoming = context.env.incoming!;
    checkOrigin(incoming, config.allowedOrigins);
    if (!authenticator.getClient(incoming).isLocal)
      (await authenticator.authenticate(incoming)).getPrincipal().requireRole('monitoring');
    return createStreamResponse(
      generateMetrics(management, context.req.path !== '/metrics'),
      'text/plain; version=0.0.4; charset=utf-8',
    );
  });

  const api = app.basePath('/api');
  api.use(async ({ env, header }, next) => {
    if (env.incoming) checkOrigin(env.incoming, config.allowedOrigins);
    await next();
    if (env.incoming) header('cache-control', 'no-store');
  });
  addSessionRoutes(api, authenticator);
  api.use(async (context, next) => {
    const login = context.env.login ?? (await authenticator.authenticate(context.env.incoming!));
    context.set('caller', login.getPrincipal());
    checkPercentEncoding(context.req.path);
    await next();
  });
  for (const addRoutes of ROUTES) addRoutes(api, management);
  api.all('*', (context) => Promise.reject(createMissingRouteError(app, context)));

  return app.get('*', serveConsole).all('*', (context) => Promise.reject(createMissingRouteError(app, context)));
}
