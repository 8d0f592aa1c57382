import type { Log } from '../../storage/log/log.ts';
import { LogDivergence, getCompletePrefixEnd } from './log-divergence.ts';
import { LogProgress } from './log-progress.ts';
import type { LeaderState } from './leader-state.ts';
import {
  type FollowerLogState,
  type Records,
  WINDOW_BARRIER_VERSION,
  type FollowerMessage,
  type LeaderMessage,
} from './messages.ts';
import type { CatchUpThrottle, ThrottledSender } from './catch-up-throttle.ts';
import type { RoundBoundary } from './round-boundaries.ts';

/** A follower that takes longer than this to respond is failing, although its link is up. */
const RESPONSE_TIMEOUT_MS = 5000;
/** A follower that flushes a round within this time is caught up, so confirms can wait for it. */
const MAX_CAUGHT_UP_ROUND_MS = 500;
/**
 * Limits the catch-up windows per clock tick for a queue that is receiving publishes, to leave capacity for clients.
 */
const MAX_BUSY_WINDOWS_PER_TICK = 4;

type MessageBody<Message = LeaderMessage> = Message extends unknown ? Omit<Message, 'session' | 'epoch'> : never;
type Round = { version: number; bytes: number; startedAt: number; isAtomic: boolean };

/**
 * Replicates to one follower for the lifetime of one link. Each round sends the logs up to their ends at its start, or
 * up to a round boundary, and ends with a flush barrier that the follower acknowledges once it has flushed.
 */
export class ReplicationSession implements ThrottledSender {
  readonly node: string;
  readonly sessionId: number;
  /** Undefined until the follower has responded. */
  replicaId: string | undefined = undefined;
  isCorrupt = false;
  /**
   * The follower has more records than this leader, whose disk may be rolled back. It is not truncated, and leads next.
   */
  isAhead = false;
  isCaughtUp = false;
  /** The leader's `version` and `appendedBytes` up to which the follower has flushed. */
  flushedVersion = 0;
  flushedBytes = 0;
  sentRecords = 0;
  logs: Map<Log, LogProgress> | undefined = undefined;
  private readonly leader: LeaderState;
  private readonly throttle: CatchUpThrottle;
  /**
   * Bytes appended during catch-up are exempt from throttling. This is the `appendedBytes` up to which that is used.
   */
  private unthrottledBytes: number;
  private lastWindow = { time: 0, bytes: 0, countInTick: 0 };
  private unresolvedDivergence: LogDivergence | undefined = undefined;
  private round: Round | undefined = undefined;
  /** Where the latest round ends, in the leader's count of appended bytes. */
  private roundEndBytes: number | undefined = undefined;
  private readonly pendingBarriers: Round[] = [];
  private lastBarrier = { version: 0, bytes: 0 };
  private lastReceivedAt: number;
  private isSendScheduled = false;
  private isClosed = false;

  constructor(leader: LeaderState, node: string, sessionId: number) {
    this.leader = leader;
    this.node = node;
    this.sessionId = sessionId;
    this.throttle = leader.environment.getThrottle(node);
    this.unthrottledBytes = leader.appendedBytes;
    this.lastReceivedAt = leader.environment.now();
    this.send({ type: 'attach', ...leader.current });
  }

  get isAwaitingResponse(): boolean {
    return !this.logs || this.pendingBarriers.length > 0 || this.round !== undefined;
  }

  get hasTimedOut(): boolean {
    return this.isAwaitingResponse && this.leader.environment.now() - this.lastReceivedAt > RESPONSE_TIMEOUT_MS;
  }

  /**
   * Whether the follower lacks records that this session will not send. Becomes false once the leader settles them too.
   */
  get isMissingRecords(): boolean {
    if (this.unresolvedDivergence?.isMissingRecords === false) this.unresolvedDivergence = undefined;
    return this.unresolvedDivergence !== undefined;
  }

  /** Whether the session must be restarted once the follower is no longer required for confirms. */
  get needsResync(): boolean {
    return this.isCorrupt || this.isAhead || this.isMissingRecords;
  }

  /** The approximate number of unsent records. */
  get lag(): number {
    let lag = 0;
    for (const log of this.leader.store.logs.values()) {
      lag += Math.min(log.count, log.nextSequence - (this.logs?.get(log)?.cursor ?? 0));
    }
    return lag;
  }

  receive(message: FollowerMessage): void {
    this.lastReceivedAt = this.leader.environment.now();
    if (message.type === 'holding') return this.truncateFollower(message);
    if (message.type !== 'flushed') return;
    if (message.version === WINDOW_BARRIER_VERSION) return this.finishWindow();
    while (this.pendingBarriers.length > 0 && this.pendingBarriers[0].version <= message.version) {
      const { version, bytes, startedAt } = this.pendingBarriers.shift()!;
      this.flushedVersion = version;
      this.flushedBytes = bytes;
      this.isCaughtUp = this.lastReceivedAt - startedAt <= MAX_CAUGHT_UP_ROUND_MS;
    }
    if (this.isCaughtUp || this.pendingBarriers.length > 0) return;
    // Even without changes, only another round can show that the follower has caught up.
    this.lastBarrier.version = 0;
    this.wake();
  }

  addLog(log: Log): void {
    this.logs?.set(log, new LogProgress(log, 0, this.leader.termHistory.getTerms(log.name)));
  }

  dropLog(log: Log): void {
    if (this.logs?.delete(log)) this.send({ type: 'drop', lane: log.name });
  }

  readonly wake = (): void => {
    if (this.isSendScheduled) return;
    this.isSendScheduled = true;
    this.leader.environment.scheduleEndOfIteration(this.sendPending);
  };

  endWindow(): void {
    this.send({ type: 'mark', version: WINDOW_BARRIER_VERSION });
  }

  close(): void {
    this.isClosed = true;
    this.throttle.removeSender(this);
  }

  private finishWindow(): void {
    const { environment, appendedBytes } = this.leader;
    const { time, bytes, countInTick } = this.lastWindow;
    this.lastWindow = {
      time: environment.now(),
      bytes: appendedBytes,
      countInTick: environment.now() === time ? countInTick + 1 : 1,
    };
    if (appendedBytes > bytes && this.lastWindow.countInTick >= MAX_BUSY_WINDOWS_PER_TICK)
      environment.scheduleNextTick(() => this.throttle.acknowledgeWindow(this));
    else this.throttle.acknowledgeWindow(this);
  }

  private truncateFollower({ holder: replicaId, isDamaged: isCorrupt, lanes: followerLogs }: FollowerLogState): void {
    const { store, termHistory, replica } = this.leader;
    // Records that the leader stores are truncated from a follower only once confirms no longer require it.
    const isRequired = this.leader.isRequiredReplica(replicaId);
    const divergence = new LogDivergence(store, termHistory, isCorrupt ? [] : followerLogs);
    this.replicaId = replicaId;
    this.isCorrupt = isRequired && isCorrupt;
    this.isAhead = isRequired && divergence.isAhead && replica.mayBeBehind;
    if (this.isCorrupt || this.isAhead) return;
    if (isRequired && divergence.isMissingRecords) this.unresolvedDivergence = divergence;
    const progressByLog = (this.logs = new Map());
    const logs = divergence.logs.map((compared) => {
      const { log, terms, commonPrefixEnd } = compared;
      const keep = isRequired ? commonPrefixEnd : getCompletePrefixEnd(compared);
      progressByLog.set(log, new LogProgress(log, keep));
      return { lane: log.name, keep, terms };
    });
    this.send({ type: 'align', lanes: logs });
    this.wake();
  }

  private readonly sendPending = (): void => {
    const { logs, leader } = this;
    this.isSendScheduled = false;
    if (this.isClosed || !logs) return;
    const isRequired = leader.isRequiredReplica(this.replicaId!);
    const round = (this.round ??= this.startRound(logs, isRequired));
    // Attributes are sent with their current values, so the round must include the records written before them.
    if (isRequired && leader.attributeVersion > round.version) Object.assign(round, this.setRoundEnd(logs));
    // A follower acknowledges no barrier within an atomic round, which continues even if it is no longer required.
    const isThrottled = !isRequired && !round.isAtomic;
    for (const progress of logs.values())
      while (progress.hasUnsentChanges) if (!this.sendBatch(progress, isThrottled)) return;
    this.throttle.removeSender(this);
    this.round = undefined;
    if (round.isAtomic) this.send({ type: 'commit' });
    // Settlements alone do not justify a flush of the follower's disk.
    if (round.bytes > this.lastBarrier.bytes || leader.awaitedVersion > this.lastBarrier.version) {
      this.lastBarrier = { version: round.version, bytes: round.bytes };
      this.pendingBarriers.push(round);
      this.send({ type: 'mark', version: round.version });
    }
    if (leader.version > round.version) this.wake();
  };

  /** Returns whether another batch may be sent immediately. If not, the session is woken later. */
  private sendBatch(progress: LogProgress, isThrottled: boolean): boolean {
    const { environment, appendedBytes } = this.leader;
    const isBacklog = isThrottled && progress.cursor < progress.target && this.unthrottledBytes >= appendedBytes;
    if ((isBacklog && !this.throttle.hasCapacity(this)) || !environment.hasCapacity(this.node, this.wake)) return false;
    const { changes, records, isStalled } = progress.readBatch(this.resume);
    const bytes = records.reduce((sum, { length }) => sum + length, 0);
    // The leader's `bodyBytes` includes records that this follower lacks.
    if (this.isMissingRecords) changes.bodyBytes = undefined;
    this.send({ type: 'changes', ...changes }, records);
    if (isBacklog) this.throttle.consume(bytes);
    else this.unthrottledBytes += bytes;
    this.sentRecords += records.length;
    if (this.pendingBarriers.length === 0) this.lastReceivedAt = environment.now();
    return !isStalled;
  }

  /** Sends synchronously, since a loaded extent may be evicted by the end of the iteration. */
  private readonly resume = (): void => this.sendPending();

  private startRound(logs: Map<Log, LogProgress>, isRequired: boolean): Round {
    const { durableBytes, roundBoundaries, environment } = this.leader;
    const startedAt = environment.now();
    if (this.pendingBarriers.length === 0) this.lastReceivedAt = startedAt;
    this.leader.scheduleReconcile();
    // A replica that may become leader must not store half of a transaction, or a message's id without the message.
    if (isRequired) this.send({ type: 'begin' });
    // The first round includes all confirmed records, since the follower considers itself synchronized after it.
    const boundary = isRequired ? roundBoundaries.findNextBoundary(this.roundEndBytes ?? durableBytes) : undefined;
    return { ...this.setRoundEnd(logs, boundary), startedAt, isAtomic: isRequired };
  }

  /** Ends the round at `boundary`, or else at the current end of each log. */
  private setRoundEnd(logs: Map<Log, LogProgress>, boundary?: RoundBoundary): Pick<Round, 'version' | 'bytes'> {
    for (const [log, progress] of logs) progress.target = boundary ? (boundary.ends.get(log) ?? 0) : log.nextSequence;
    this.roundEndBytes = boundary?.bytes ?? this.leader.appendedBytes;
    return { version: (boundary ?? this.leader).version, bytes: this.roundEndBytes };
  }

  private send(body: MessageBody, records?: Records): void {
    const { ports, current } = this.leader;
    ports.send(this.node, { ...body, session: this.sessionId, epoch: current.assignment.epoch }, records);
  }
}
