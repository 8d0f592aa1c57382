import { signal } from '@preact/signals';
import { type Query, buildQueryString } from '../router.ts';
import type { ApiErrorBody, Identity } from './types.ts';

/** The current user: null if signed out, undefined until the broker has responded. */
export const identity = signal<Identity | null | undefined>();

/** Counts this console's successful non-GET requests. */
export const mutationCount = signal(0);

export class ApiError extends Error {
  readonly status: number;

  constructor(status: number, { reason }: ApiErrorBody) {
    // For a missing resource the API's `reason` is only 'Not Found', as in RabbitMQ.
    super(reason === 'Not Found' ? 'That does not exist, or has just been deleted.' : reason);
    this.status = status;
  }
}

export function buildApiPath(segments: readonly string[], query?: Query): string {
  return `/api/${segments.map(encodeURIComponent).join('/')}${buildQueryString(query)}`;
}

/** Relative to the page, which a proxy may serve under a prefix. */
export function resolveUrl(path: string): URL {
  // A browser would resolve the dots, and the request would then act on something else.
  if (/\/\.\.?(?:[/?]|$)/.test(path)) throw new Error('A browser cannot address the names "." and "..".');
  return new URL(`.${path}`, location.href);
}

type Method = 'GET' | 'PUT' | 'POST' | 'DELETE';

/** Sends `body` as JSON, or a file as it is. */
export async function sendRequest(method: Method, path: string, body?: object, headers?: Record<string, string>) {
  const response = await fetch(resolveUrl(path), {
    method,
    // X-Requested-With suppresses the browser's Basic authentication prompt.
    headers: { 'X-Requested-With': 'leveret', 'Content-Type': 'application/json', ...headers },
    body: body instanceof Blob ? body : JSON.stringify(body),
  }).catch(() => {
    throw new Error('The broker cannot be reached.');
  });
  if (response.ok && method !== 'GET') mutationCount.value++;
  if (response.ok) return response;

  const errorBody: ApiErrorBody = await response
    .json()
    .catch(() => ({ error: 'unknown', reason: `The server returned ${response.status} ${response.statusText}.` }));
  if (errorBody.error === 'not_authenticated') identity.value = null;
  throw new ApiError(response.status, errorBody);
}

export async function fetchJson<Body>(method: Method, path: string, body?: object): Promise<Body> {
  return (await sendRequest(method, path, body)).json();
}

/** PUT overwrites an existing resource, so this sends a GET first and throws if `path` exists. */
export async function createResource(noun: string, path: string, body: object): Promise<void> {
  try {
    await sendRequest('GET', path);
  } catch (error) {
    if (!(error instanceof ApiError && error.status === 404)) throw error;
    await sendRequest('PUT', path, body);
    return;
  }
  throw new Error(`That ${noun} exists already.`);
}
