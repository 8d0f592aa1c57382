import { AmqpError } from '../../message/amqp-error.ts';
import { getErrorCode } from '../../support/errors.ts';

const STALE_TOKEN = /invalid auth token|revision (of|in) auth store|user name is empty/i;
/** OpenSSL's verification results, and the TLS alerts with which a server rejects a client. */
const TLS_ERROR_CODE = /CERT|SELF_SIGNED|UNABLE_TO_VERIFY|^ERR_SSL_|^ERR_TLS_|^EPROTO$/;

/**
 * The rejections that callers handle. The gateway returns status 429 for the first two, as it does for a rate limit.
 */
const REJECTION_PATTERNS = {
  'no-space': /database space exceeded/,
  'too-large': /message larger than max/,
  compacted: /required revision has been compacted/,
  'lease-expired': /requested lease not found/,
};

type RejectionKind = keyof typeof REJECTION_PATTERNS;

export class EtcdUnavailableError extends AmqpError {
  constructor(reason: string) {
    super('RESOURCE_ERROR', `etcd is unavailable (${reason}); definitions cannot change until it is back`);
  }
}

/** etcd rejected the request, and a retry on another endpoint would fail in the same way. */
export class EtcdRejectionError extends AmqpError {
  readonly kind: RejectionKind | undefined;

  constructor(reason: string, kind?: RejectionKind) {
    super('RESOURCE_ERROR', `etcd refused the request: ${reason}`);
    this.kind = kind;
  }
}

export const isEtcdRejection = (error: unknown, kind: RejectionKind): boolean =>
  error instanceof EtcdRejectionError && error.kind === kind;

/** Whether a retry cannot succeed until the TLS settings of this node or of etcd change. */
export const isTlsError = (error: unknown): boolean => TLS_ERROR_CODE.test(getErrorCode(error) ?? '');

/** Converts an error response of the gateway to an `EtcdRejectionError`, or to a plain `Error` if it is retryable. */
export function parseErrorResponse(status: number, content: string, hasLogin: boolean): Error {
  const message = /"message":\s*"([^"]*)"/.exec(content)?.[1];
  const reason = message ?? `status ${status}: ${content.trim().slice(0, 100)}`;
  const kind = (Object.keys(REJECTION_PATTERNS) as RejectionKind[]).find((name) =>
    REJECTION_PATTERNS[name].test(reason),
  );
  if (kind) return new EtcdRejectionError(kind === 'no-space' ? `${reason} (alarm NOSPACE)` : reason, kind);
  if (status === 404 && message === undefined) {
    return new EtcdRejectionError(
      'status 404, so its JSON gateway is off (set enable-grpc-gateway: true) or it is not etcd',
    );
  }
  if (content.includes('CommonName of client')) {
    return new EtcdRejectionError(
      'with authentication enabled, its JSON gateway rejects a client certificate that has a Common Name (use an --etcd-cert without one, and a password)',
    );
  }
  const isRetryable = [200, 408, 429].includes(status) || status >= 500 || (hasLogin && STALE_TOKEN.test(reason));
  return isRetryable ? new Error(reason) : new EtcdRejectionError(reason);
}
