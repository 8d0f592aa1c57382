import { formatForDisplay } from './lossless-text.ts';

export const replyCodes = {
  NO_ROUTE: 312,
  CONNECTION_FORCED: 320,
  ACCESS_REFUSED: 403,
  NOT_FOUND: 404,
  RESOURCE_LOCKED: 405,
  PRECONDITION_FAILED: 406,
  FRAME_ERROR: 501,
  COMMAND_INVALID: 503,
  CHANNEL_ERROR: 504,
  UNEXPECTED_FRAME: 505,
  RESOURCE_ERROR: 506,
  NOT_ALLOWED: 530,
  NOT_IMPLEMENTED: 540,
  INTERNAL_ERROR: 541,
} as const;

export type ReplyName = keyof typeof replyCodes;

const SHORT_STRING_BYTES = 255;

/** A protocol violation or a rejected request, with its AMQP reply code. */
export class AmqpError extends Error {
  readonly reply: ReplyName;
  readonly detail: string;

  /** `detail` may quote keys and values that are not UTF-8. */
  constructor(reply: ReplyName, detail: string) {
    const displayedDetail = formatForDisplay(detail);
    super(`${reply} - ${displayedDetail}`);
    this.reply = reply;
    this.detail = displayedDetail;
  }

  get code(): number {
    return replyCodes[this.reply];
  }

  /** The 4xx codes are the protocol's "soft errors", which close only a channel. */
  get closesConnection(): boolean {
    return this.code < 400 || this.code >= 500;
  }

  /** The message, truncated at a character boundary to fit a short string. */
  get replyText(): string {
    const { read } = new TextEncoder().encodeInto(this.message, new Uint8Array(SHORT_STRING_BYTES));
    return this.message.slice(0, read);
  }
}
