import { NO_ATTRIBUTE } from '../../storage/log/log.ts';
import { computeGaps } from './gaps.ts';
import {
  type LogChanges,
  type Records,
  type ReplyCallback,
  WINDOW_BARRIER_VERSION,
  type LeaderMessage,
} from './messages.ts';
import type { Replica } from './replica.ts';

/** The follower's side of one replication session: applies the leader's changes to the local logs. */
export class Follower {
  readonly epoch: number;
  readonly sessionId: number;
  private readonly replica: Replica;
  private readonly reply: ReplyCallback;
  private isCommitting = false;
  private bufferedRound: [LeaderMessage, Records][] | undefined = undefined;
  private isFirstRound = true;
  /** Set once records were discarded for lack of disk space. Only removals apply then, and no round is acknowledged. */
  private isSuspended = false;
  /**
   * By log name, the attribute keys from before this session that the leader has not sent. The first round sends all of
   * the leader's attributes.
   */
  private inheritedAttributes = new Map<string, Set<number>>();

  constructor(replica: Replica, { epoch, session }: LeaderMessage, reply: ReplyCallback) {
    this.replica = replica;
    this.epoch = epoch;
    this.sessionId = session;
    this.reply = reply;
    const { store, termHistory, replicaId } = replica;
    const logs = Array.from(store.logs, ([logName, log]) => ({
      lane: logName,
      next: log.nextSequence,
      terms: termHistory.getTerms(logName),
      gaps: computeGaps(log),
    }));
    reply({ type: 'holding', epoch, session, holder: replicaId, isDamaged: termHistory.isCorrupt, lanes: logs });
  }

  receive(message: LeaderMessage, records: Records): void {
    const { epoch, sessionId } = this;
    if (this.bufferedRound) return this.bufferMessage(this.bufferedRound, message, records);
    switch (message.type) {
      case 'begin':
        this.bufferedRound = [];
        return;
      case 'align':
        return this.truncateLogs(message.lanes);
      case 'changes':
        this.suspendIfDiskExhausted(records.length > 0);
        return this.isSuspended ? this.applyRemovals(message) : this.applyChanges(message, records);
      case 'drop':
        return this.dropLog(message.lane);
      case 'mark':
        if (this.isSuspended && message.version !== WINDOW_BARRIER_VERSION) return;
        if (this.isFirstRound && message.version !== WINDOW_BARRIER_VERSION) this.finishFirstRound();
        return this.replica.environment.onFlushed(() => {
          if (this.replica.follower === this)
            this.reply({ type: 'flushed', epoch, session: sessionId, version: message.version });
        });
      case 'attach':
      case 'commit':
    }
  }

  detach(): void {
    this.reply({ type: 'detached', epoch: this.epoch, session: this.sessionId });
  }

  private bufferMessage(bufferedRound: [LeaderMessage, Records][], message: LeaderMessage, records: Records): void {
    for (const { slab } of records) slab.retain();
    if (message.type !== 'commit') return void bufferedRound.push([message, records]);
    this.bufferedRound = undefined;
    this.suspendIfDiskExhausted(bufferedRound.some(([, bufferedRecords]) => bufferedRecords.length > 0));
    this.isCommitting = true;
    for (const [bufferedMessage, messageRecords] of bufferedRound) {
      this.receive(bufferedMessage, messageRecords);
      for (const { slab } of messageRecords) slab.release();
    }
    this.isCommitting = false;
  }

  /** An atomic round is checked once, before its first change. */
  private suspendIfDiskExhausted(hasRecords: boolean): void {
    if (!hasRecords || this.isCommitting || this.isSuspended || !this.replica.environment.isDiskExhausted()) return;
    this.isSuspended = true;
    this.detachOnceDiskHasSpace();
  }

  /** The leader then starts a new session, which resends the discarded records. */
  private readonly detachOnceDiskHasSpace = (): void => {
    const { follower, environment } = this.replica;
    if (follower !== this) return;
    if (environment.isDiskExhausted()) environment.scheduleNextTick(this.detachOnceDiskHasSpace);
    else this.detach();
  };

  private applyRemovals({ lane: logName, settled }: LogChanges): void {
    const log = this.replica.store.logs.get(logName);
    for (let index = 0; index < settled.length; index += 2) log?.settleRange(settled[index], settled[index + 1]);
  }

  /** Truncates each log to its common prefix with the leader's. */
  private truncateLogs(logs: Extract<LeaderMessage, { type: 'align' }>['lanes']): void {
    const { store, termHistory } = this.replica;
    const truncationPoints = new Map(logs.map(({ lane: logName, keep }) => [logName, keep]));
    for (const [logName, log] of store.logs) {
      const keep = truncationPoints.get(logName);
      if (keep === undefined || (keep === 0 && log.nextSequence > 0)) this.dropLog(logName);
      else if (keep < log.nextSequence) log.settleRange(keep, log.nextSequence);
    }
    // `setNextSequence` seals the journal batch, so the records of all logs are removed before the first call.
    for (const [logName, log] of store.logs)
      if (truncationPoints.get(logName)! < log.nextSequence) log.setNextSequence(truncationPoints.get(logName)!);
    for (const { lane: logName, terms } of logs) termHistory.setTerms(logName, terms);
    const logsWithAttributes = [...store.logs.values()].filter(({ attributes }) => attributes?.size);
    this.inheritedAttributes = new Map(
      logsWithAttributes.map(({ name, attributes }) => [name, new Set(attributes!.keys())]),
    );
    termHistory.isCorrupt = false;
    this.replica.assumeAllDelivered();
  }

  private finishFirstRound(): void {
    const { replica, inheritedAttributes } = this;
    replica.hasSynced = true;
    this.isFirstRound = false;
    for (const [logName, keys] of inheritedAttributes) {
      for (const key of keys) replica.store.logs.get(logName)?.setAttribute(key, NO_ATTRIBUTE, true);
    }
    inheritedAttributes.clear();
  }

  private dropLog(logName: string): void {
    this.replica.store.dropLog(logName);
    this.replica.termHistory.setTerms(logName, []);
  }

  private applyChanges(changes: LogChanges, records: Records): void {
    const { lane: logName, terms, runs, settled, settledBytes, notes: attributes, next, bodyBytes } = changes;
    const log = this.replica.store.getOrCreateLog(logName);
    if (terms) this.replica.termHistory.setTerms(logName, terms);
    for (let run = 0, index = 0; run < runs.length; run += 2) {
      const end = runs[run] + runs[run + 1];
      for (let sequence = runs[run]; sequence < end; sequence++) log.append(records[index++], true, sequence);
    }
    for (let index = 0; index < settled.length; index += 2) {
      // The first round also lists ranges settled before the session, whose size the leader no longer knows.
      if (this.isFirstRound) log.settleRange(settled[index], settled[index + 1]);
      else log.settleRange(settled[index], settled[index + 1], index === 0 ? settledBytes : 0);
    }
    for (let index = 0; index < attributes.length; index += 2) {
      log.setAttribute(attributes[index]!, attributes[index + 1] ?? NO_ATTRIBUTE, true);
      this.inheritedAttributes.get(logName)?.delete(attributes[index]!);
    }
    if (bodyBytes !== undefined) log.correctBodyBytes(bodyBytes);
    // Persisting a gap seals the journal batch. A gap lost in a crash matters only to a replica that was catching up.
    if (next > log.nextSequence && (this.isCommitting || this.replica.isInSync())) log.applyNextSequence(next);
    else if (next > log.nextSequence) log.setNextSequence(next);
    log.deliveredWatermark = next;
  }
}
