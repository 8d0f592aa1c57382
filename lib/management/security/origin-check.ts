import type { IncomingMessage } from 'node:http';
import { ApiError } from '../http/api-error.ts';

/** A browser sends `Origin` or `Sec-Fetch-Site`, which a page cannot forge. Other clients send neither header. */
export function checkOrigin({ headers }: IncomingMessage, allowedOrigins: readonly string[] = []): void {
  const { origin, host, 'sec-fetch-site': site } = headers;
  if (origin !== undefined && allowedOrigins.some((allowed) => URL.parse(allowed)?.origin === origin)) return;
  const isSameOrigin =
    site === undefined
      ? origin === undefined || URL.parse(origin)?.host === host?.toLowerCase()
      : site === 'same-origin' || site === 'none';
  if (!isSameOrigin)
    throw new ApiError(403, 'forbidden', 'a page of another origin may not use this port: see --allowed-origins');
}
