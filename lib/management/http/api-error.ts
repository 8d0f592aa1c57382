import { AmqpError, type ReplyName } from '../../message/amqp-error.ts';
import { PatternError } from '../../support/pattern.ts';
import type { ApiErrorBody } from '../api-types.ts';

type ErrorStatus = 400 | 401 | 403 | 404 | 405 | 409 | 412 | 413 | 429 | 500 | 503;

/** An error response, with the body and status that RabbitMQ's clients expect. */
export class ApiError extends Error {
  readonly status: ErrorStatus;
  readonly body: ApiErrorBody;
  readonly headers: Record<string, string>;

  constructor(status: ErrorStatus, error: string, reason: string, headers: Record<string, string> = {}) {
    super(reason);
    this.status = status;
    this.body = { error, reason };
    this.headers = headers;
  }
}

export const createBadRequestError = (reason: string) => new ApiError(400, 'bad_request', reason);
export const createUnauthorizedError = (reason: string) => new ApiError(401, 'not_authorised', reason);
export const createNotFoundError = () => new ApiError(404, 'Object Not Found', 'Not Found');
export const createUnavailableError = (reason: string) => new ApiError(503, 'service_unavailable', reason);

export function requireFound<Value>(value: Value | undefined): Value {
  if (value === undefined) throw createNotFoundError();
  return value;
}

const ERROR_FACTORIES: Partial<Record<ReplyName, (detail: string) => ApiError>> = {
  ACCESS_REFUSED: createUnauthorizedError,
  NOT_FOUND: (detail) => new ApiError(404, 'not_found', detail),
  RESOURCE_ERROR: createUnavailableError,
  INTERNAL_ERROR: createUnavailableError,
};

/** Returns undefined for an internal error. */
export function toApiError(error: unknown): ApiError | undefined {
  if (error instanceof ApiError) return error;
  if (error instanceof PatternError) return createBadRequestError(error.message);
  if (error instanceof AmqpError) return (ERROR_FACTORIES[error.reply] ?? createBadRequestError)(error.detail);
  return undefined;
}
