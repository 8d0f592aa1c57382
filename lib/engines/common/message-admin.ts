import { AmqpError } from '../../message/amqp-error.ts';
import type { Entry } from '../../storage/log/entry.ts';
import type { Log } from '../../storage/log/log.ts';
import { getRecordTime } from '../../storage/record.ts';
import { scanLog } from '../../storage/log/scan.ts';
import { yieldIfSliceExpired } from '../../runtime/time-slicing.ts';
import { isTransferRetry } from '../../message/annotations.ts';
import { getBody, getExchangeName, getPropertyBytes, getRoutingKey } from '../../message/message.ts';
import type { BrowsedMessage, OperationInput, QueueSnapshot } from '../../broker/queue-engine.ts';
import type { PrioritySubQueues } from './priority-sub-queues.ts';

/** The messages of one log that an operator may see. */
export interface Browsable {
  readonly log: Log;
  scanReady(from: number, visit: (entry: Entry) => boolean): Promise<void>;
}

/** The maximum bytes that one request keeps in memory. The caller continues after the last message. */
export const MAX_BYTES_PER_REQUEST = 16 << 20;

export const createFilteredBrowsable = (log: Log, isVisible: (entry: Entry) => boolean): Browsable => ({
  log,
  scanReady: (from, visit) => scanLog(log, from, (entry) => !isVisible(entry) || visit(entry)),
});

export const formatMessageId = (log: Log, entry: Pick<Entry, 'sequence'>): string => `${log.name}-${entry.sequence}`;

export const createInvalidIdError = (id: string): AmqpError =>
  new AmqpError('PRECONDITION_FAILED', `'${id}' is not a valid message id`);

function locateMessage(subQueues: readonly Browsable[], id: string): { index: number; sequence: number } {
  const [, logName, sequence] = /^(.+)-(\d+)$/.exec(id) ?? [];
  if (logName === undefined) throw createInvalidIdError(id);
  return { index: subQueues.findIndex(({ log }) => log.name === logName), sequence: Number(sequence) };
}

async function scanAfter<Source extends Browsable>(
  subQueues: readonly Source[],
  { after, inclusive, ranges }: { after?: string; inclusive?: boolean; ranges?: QueueSnapshot['ranges'] },
  visit: (subQueue: Source, entry: Entry) => boolean,
): Promise<void> {
  const { index, sequence } = after === undefined ? { index: -1, sequence: 0 } : locateMessage(subQueues, after);
  let shouldContinue = true;
  for (const [sourceIndex, subQueue] of subQueues.entries()) {
    const [start, end] = ranges ? (ranges[subQueue.log.name] ?? [0, 0]) : [0, Infinity];
    const from = Math.max(start, sourceIndex === index ? sequence + (inclusive ? 0 : 1) : 0);
    if (sourceIndex < index || !shouldContinue || from >= end) continue;
    await subQueue.scanReady(from, (entry) => entry.sequence < end && (shouldContinue = visit(subQueue, entry)));
  }
}

export async function browseMessages(
  subQueues: readonly Browsable[],
  { limit, bodyStart = 0, bodyLimit, ...start }: OperationInput<'browse'>,
  formatId: (log: Log, entry: Entry) => string = formatMessageId,
): Promise<BrowsedMessage[]> {
  const page: BrowsedMessage[] = [];
  let bytes = 0;
  await scanAfter(subQueues, start, ({ log }, entry) => {
    const body = getBody(entry).subarray(bodyStart, bodyStart + bodyLimit);
    bytes += entry.length - entry.bodyBytes + body.length;
    page.push({
      id: formatId(log, entry),
      sequence: entry.sequence,
      exchange: getExchangeName(entry),
      routingKey: getRoutingKey(entry),
      time: getRecordTime(entry),
      redelivered: entry.sequence < log.deliveredWatermark || isTransferRetry(entry),
      properties: getPropertyBytes(entry).toString('base64'),
      body: body.toString('base64'),
      bodyBytes: entry.bodyBytes,
    });
    return page.length < limit && bytes < MAX_BYTES_PER_REQUEST;
  });
  return page;
}

/** For a log that does not deliver messages itself, so that its `deliveredWatermark` is meaningless. */
export const clearRedelivered = (page: BrowsedMessage[]): BrowsedMessage[] =>
  page.map((message) => ({ ...message, redelivered: false }));

export function createSnapshot(subQueues: PrioritySubQueues): QueueSnapshot {
  const ranges: QueueSnapshot['ranges'] = {};
  for (const { log, ready, minReadySequence } of subQueues.all) {
    if (ready > 0) ranges[log.name] = [minReadySequence, log.nextSequence];
  }
  return { readyCount: Math.max(0, subQueues.sum('ready')), ranges };
}

/** Visits the ready messages that `request` selects: all of its `ids`, or else until `visit` returns false. */
export async function selectMessages<Source extends Browsable>(
  subQueues: readonly Source[],
  request: OperationInput<'relocate'>,
  visit: (subQueue: Source, entry: Entry) => boolean,
): Promise<void> {
  if (!request.ids) return scanAfter(subQueues, request, visit);
  // An invalid id throws before any message is visited.
  for (const { index, sequence } of request.ids.map((id) => locateMessage(subQueues, id))) {
    await subQueues[index]?.scanReady(sequence, (entry) => {
      if (entry.sequence === sequence) visit(subQueues[index], entry);
      return false;
    });
    await yieldIfSliceExpired();
  }
}
