/** Cumulative message counts of a channel or a node. Readers compute the rates. */
export class MessageCounters {
  published = 0;
  publishedForConfirm = 0;
  confirmed = 0;
  /** Copies put in queues. */
  routed = 0;
  returned = 0;
  dropped = 0;
  delivered = 0;
  deliveredNoAck = 0;
  got = 0;
  gotNoAck = 0;
  gotNothing = 0;
  redelivered = 0;
  acked = 0;
}

export class ChurnCounters {
  connectionsOpened = 0;
  connectionsClosed = 0;
  channelsOpened = 0;
  channelsClosed = 0;
  queuesDeclared = 0;
  queuesCreated = 0;
  queuesDeleted = 0;
}

/** How many bodies had each size: `counts[n]` is those under 2^n bytes and not under 2^(n-1). */
export class BodySizeHistogram {
  readonly counts = new Float64Array(33);
  totalBytes = 0;

  add(bytes: number): void {
    this.counts[32 - Math.clz32(bytes)]++;
    this.totalBytes += bytes;
  }
}
