import assert from 'node:assert/strict';

const CODE_NAMES: Record<number, string> = {
  320: 'CONNECTION_FORCED',
  403: 'ACCESS_REFUSED',
  404: 'NOT_FOUND',
  405: 'RESOURCE_LOCKED',
  406: 'PRECONDITION_FAILED',
  501: 'FRAME_ERROR',
  503: 'COMMAND_INVALID',
  504: 'CHANNEL_ERROR',
  505: 'UNEXPECTED_FRAME',
  530: 'NOT_ALLOWED',
  540: 'NOT_IMPLEMENTED',
};

/** The fields of a channel.close or connection.close; `method` is the method that caused it. */
export type CloseReason = { code: number; text: string; method: string };

/** Matches the reply text after `CODE_NAME - `: an exact string, a prefix if it ends in `…`, or a RegExp. */
export type ReplyTextMatcher = string | RegExp;

export function assertCloseReason(
  closeReason: CloseReason,
  code: number,
  detail: ReplyTextMatcher,
  method?: string,
): void {
  const prefix = `${CODE_NAMES[code]} - `;
  assert.ok(
    closeReason.code === code && closeReason.text.startsWith(prefix),
    `expected ${code}, got ${JSON.stringify(closeReason)}`,
  );
  const actual = closeReason.text.slice(prefix.length);
  if (detail instanceof RegExp) assert.match(actual, detail);
  else if (!detail.endsWith('…') || !actual.startsWith(detail.slice(0, -1))) assert.equal(actual, detail);
  if (method) assert.equal(closeReason.method, method);
}
