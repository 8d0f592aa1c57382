import type { Duplex } from 'node:stream';
import type { Broker } from '../../broker/broker.ts';
import type { ClientConnection, Endpoint } from '../../broker/clients.ts';
import { createRandomToken } from '../../broker/definitions/names.ts';
import { VhostSession } from '../../broker/session.ts';
import type { Vhost } from '../../broker/vhost.ts';
import type { Config } from '../../config/index.ts';
import { createObjectArray } from '../../memory/object-array.ts';
import type { Slab } from '../../memory/slab.ts';
import { AmqpError, type ReplyName } from '../../message/amqp-error.ts';
import { BODY_FRAME, type FrameHandler, FrameReader, HEARTBEAT, HEARTBEAT_FRAME, METHOD_FRAME } from './frames.ts';
import { createCloseMethod, decodeMethod, type Method, readMethodId, getMethodId } from './methods.ts';
import { type ByteSource, MIN_READ_BYTES, PlainSocket } from '../../net/byte-source.ts';
import { ReadFlowControl, PauseReason } from '../../net/read-flow-control.ts';
import type { ReadBudget } from '../../net/read-budget.ts';
import { PendingFrameBuffer, type PendingFrameOwner } from './pending-frames.ts';
import type { BusyPoll } from './busy-poll.ts';
import { Channel, CHANNEL_BYTES } from './channel.ts';
import { Handshake, hasCapability, type ConnectionLogin } from './handshake.ts';
import { type HeartbeatTarget, startHeartbeat } from './heartbeat.ts';
import { ConnectionWriter, type ConnectionWriterOwner } from './connection-writer.ts';
import type { PeerInfo } from './peer.ts';
import { type AdmissionOwner, MessageReservation, PublishAdmission } from './publish-admission.ts';
import { runInSlices, type SlicedJob } from '../../runtime/sliced-job.ts';
import { checkChannelLimit } from './user-limits.ts';

const MAX_PENDING_FRAME_BYTES = 1 << 20;
/** An alarm may leave one read per connection buffered. Together these may use this share of memory-limit. */
const READS_MEMORY_SHARE = 0.1;
/** Exceeds the largest partial body frame that `FrameReader` buffers. */
const MIN_RESERVED_FRAME_BYTES = 20 << 10;
const CLOSE_TIMEOUT_MS = 5000;

const OPEN_CHANNEL = getMethodId('channel.open');
const CHANNEL_CLOSE_OK = getMethodId('channel.close-ok');
const CLOSE = getMethodId('connection.close');
const CLOSE_OK = getMethodId('connection.close-ok');

/** Shared by all connections. Publishers have their own budget, so that disk backpressure does not delay others. */
export type IoScheduler = { publisherReadBudget: ReadBudget; defaultReadBudget: ReadBudget; poll: BusyPoll };

/** One client connection: reads its stream, dispatches frames to channels, and runs the open and close handshakes. */
export class Connection
  implements ClientConnection, FrameHandler, PendingFrameOwner, HeartbeatTarget, AdmissionOwner, ConnectionWriterOwner
{
  readonly id: string;
  readonly name: string;
  readonly peer: Endpoint;
  readonly local: Endpoint;
  readonly protocol: string;
  readonly secure: boolean;
  readonly connectedAt = Date.now();
  readonly login: ConnectionLogin;
  readonly config: Config;
  readonly channels = new Map<number, Channel>();
  readonly output: ConnectionWriter;
  readonly readFlowControl: ReadFlowControl;
  readonly admission: PublishAdmission;
  /** The channels that have received frames in the current read. */
  readonly unfinishedChannels = createObjectArray<Channel>();
  bytesReceived = 0;
  /** The clock is read once for all the messages of a read. */
  readTime = 0;
  private readonly broker: Broker;
  private readonly ioScheduler: IoScheduler;
  private readonly stream: Duplex;
  private readonly reader: FrameReader;
  private readonly pendingFrames: PendingFrameBuffer;
  private readonly frameReservation = new MessageReservation();
  private handshake: Handshake | undefined;
  private session: VhostSession | undefined = undefined;
  private latestChannel: Channel | undefined = undefined;
  /** `closing` waits for the client's close-ok; `ended` discards all input. */
  private phase: 'open' | 'closing' | 'ended' = 'open';
  private releasePromise: Promise<unknown> | undefined = undefined;
  private timer: NodeJS.Timeout;
  private pendingFrameBytes = 0;
  private consumerBytes = 0;
  private hasReadInBulk = false;

  constructor(
    broker: Broker,
    config: Config,
    ioScheduler: IoScheduler,
    source: ByteSource,
    peer: PeerInfo,
    onClose: () => void,
  ) {
    this.broker = broker;
    this.config = config;
    this.ioScheduler = ioScheduler;
    this.id = `${broker.node}/${createRandomToken()}`;
    this.name = `${peer.peer.host}:${peer.peer.port} -> ${peer.local.host}:${peer.local.port}`;
    this.peer = peer.peer;
    this.local = peer.local;
    this.protocol = peer.protocol;
    this.secure = peer.secure;
    this.stream = source((input, length) => this.onRead(input, length));
    this.readFlowControl = new ReadFlowControl(this.stream);
    this.admission = new PublishAdmission(broker, this);
    this.output = new ConnectionWriter(this.stream, ioScheduler.poll, broker.memory, this);
    const { holders } = broker.memory.stallDetector;
    holders.add(this.admission).add(this.output);
    this.reader = new FrameReader(this, config.frameMax);
    this.pendingFrames = new PendingFrameBuffer(this, this);
    this.handshake = new Handshake({ broker, config, output: this.output, peer });
    this.login = this.handshake.login;
    this.timer = setTimeout(
      () => this.abort(`the handshake exceeded handshake-timeout (${config.handshakeTimeout} ms)`),
      config.handshakeTimeout,
    );
    this.stream
      .on('error', (error) => broker.log.debug({ connection: this.name }, error.message))
      .on('end', () => void this.waitForPendingFrames().then(() => this.endSocket()))
      .on('close', () => {
        this.phase = 'ended';
        void this.release();
        clearTimeout(this.timer);
        holders.delete(this.admission);
        holders.delete(this.output);
        onClose();
      });
  }

  get state(): ClientConnection['state'] {
    if (this.releasePromise) return 'closing';
    if (this.admission.isBlocked) return 'blocked';
    return this.admission.hasAlarm ? 'blocking' : this.isPaused ? 'flow' : 'running';
  }

  get bytesSent(): number {
    return this.output.bytesSent;
  }

  get isPaused(): boolean {
    return this.readFlowControl.isPaused || this.admission.isBlocked;
  }

  /** Whether reads are paused by the broker's backpressure, rather than because the client does not read. */
  get isThrottled(): boolean {
    return (
      this.readFlowControl.isPausedBy(PauseReason.congestion) ||
      this.readFlowControl.isPausedBy(PauseReason.pendingFrames)
    );
  }

  onFrame(type: number, number: number, input: Slab, start: number, end: number): void {
    const { latestChannel } = this;
    if (latestChannel?.number === number && type <= BODY_FRAME && type >= METHOD_FRAME) {
      return latestChannel.onFrame(type, number, input, start, end);
    }
    const methodId = type === METHOD_FRAME ? readMethodId(input, start, end) : 0;
    if (this.phase !== 'open') return this.onFrameWhileClosing(number === 0 ? methodId : 0);
    if (this.pendingFrames.isBuffering) return this.pendingFrames.push(type, number, input, start, end);
    try {
      if (type === HEARTBEAT_FRAME) {
        if (number === 0) return;
        throw new AmqpError('UNEXPECTED_FRAME', `heartbeat on channel ${number}`);
      }
      if (type < METHOD_FRAME || type > BODY_FRAME || (number === 0 && type !== METHOD_FRAME)) {
        throw new AmqpError('FRAME_ERROR', `unexpected frame of type ${type} on channel ${number}`);
      }
      if (number === 0) return this.executeMethod(decodeMethod(input.bytes, start, end), methodId);
      this.latestChannel = this.channels.get(number);
      if (this.latestChannel) this.latestChannel.onFrame(type, number, input, start, end);
      else if (methodId !== CHANNEL_CLOSE_OK) this.openChannel(number, methodId);
    } catch (error) {
      this.fail(error, methodId);
    }
  }

  /** Returns the buffer for the frames of all channels. */
  prepareToBufferFrames(): PendingFrameBuffer {
    this.latestChannel = undefined;
    return this.pendingFrames;
  }

  beginFrames(): void {
    this.readTime = Date.now();
  }

  finishFrames(): void {
    const { unfinishedChannels } = this;
    try {
      while (unfinishedChannels.length > 0) unfinishedChannels.pop()!.finishFrames();
      this.reservePartialFrame();
    } catch (error) {
      this.fail(error, 0);
    }
  }

  onPendingBytesChanged(bytes: number): void {
    const { pendingFrames } = this.broker.memory;
    this.pendingFrameBytes += bytes;
    pendingFrames.used += bytes;
    const isFull = this.pendingFrameBytes > MAX_PENDING_FRAME_BYTES || !pendingFrames.allows(this.pendingFrameBytes, 0);
    if (!this.releasePromise) this.readFlowControl.setPaused(PauseReason.pendingFrames, isFull);
  }

  /** For a new channel or consumer. Throws with `reply` if the node's quota of them is exhausted. */
  reserveConsumerBytes(bytes: number, reply: ReplyName): void {
    const { consumers } = this.broker.memory;
    if (consumers.allows(this.consumerBytes, bytes)) return this.addConsumerBytes(bytes);
    throw new AmqpError(
      reply,
      `the node has no memory for more channels and consumers of this connection: they take ${this.consumerBytes} ` +
        `bytes, and those of all connections ${consumers.used} of at most ${consumers.capacity}`,
    );
  }

  addConsumerBytes(bytes: number): void {
    this.consumerBytes += bytes;
    this.broker.memory.consumers.used += bytes;
  }

  closeReservationHolders(error: AmqpError): void {
    if (this.frameReservation.bytes > 0) return this.abort(error.detail);
    for (const channel of this.channels.values()) if (channel.hasPendingPublishes) channel.fail(error, 0);
  }

  sendBlockedNotice(notice: Method): void {
    if (this.channels.size > 0 && hasCapability(this.login, 'connection.blocked')) this.sendIfOpen(0, notice);
  }

  onOutputDrained(): void {
    this.readFlowControl.setPaused(PauseReason.unreadReplies, false);
  }

  removeChannel(channel: Channel): void {
    if (this.channels.get(channel.number) === channel) this.channels.delete(channel.number);
    this.latestChannel = undefined;
  }

  sendIfOpen(channel: number, method: Method): void {
    if (this.phase === 'open') this.output.sendMethod(channel, method);
  }

  sendHeartbeat(): void {
    if (!this.output.isFull) this.output.send(HEARTBEAT);
  }

  onHeartbeatTimeout(): void {
    this.abort(`missed heartbeats from the client (heartbeat interval ${this.login.heartbeat} s)`);
  }

  onAlarmsChanged(): void {
    this.admission.onAlarmsChanged();
  }

  onPoliciesChanged(): void {
    runInSlices(this.refreshAckTimeouts())?.catch((error: unknown) => this.fail(error, 0));
  }

  recheckAccess(): void {
    const { userStore, vhosts } = this.broker;
    const { user, vhost } = this.login;
    const forceClose = (reason: string): void => this.close(new AmqpError('CONNECTION_FORCED', reason));
    if (!userStore.users.has(user)) forceClose(`user '${user}' is deleted`);
    else if (vhosts.get(vhost) !== this.session?.vhost) forceClose(`vhost '${vhost}' is deleted`);
    else if (!userStore.getPermission(user, vhost))
      forceClose(`access to vhost '${vhost}' was withdrawn from user '${user}'`);
    else for (const channel of this.channels.values()) channel.channelConsumers.enforcePermissions();
  }

  close(reason: AmqpError, methodId = 0): void {
    if (this.phase !== 'open') return;
    void this.release();
    this.phase = 'closing';
    this.output.sendMethod(0, createCloseMethod('connection.close', reason, methodId));
  }

  fail(error: unknown, methodId: number): void {
    const { log } = this.broker;
    if (!(error instanceof AmqpError)) {
      log.error({ connection: this.name, err: error }, 'closing a connection after an internal error');
      return this.close(new AmqpError('INTERNAL_ERROR', 'see the broker log'), methodId);
    }
    if (this.phase === 'open') log.warn({ connection: this.name }, error.message);
    const isSilent = this.handshake && error.code === 403 && !hasCapability(this.login, 'authentication_failure_close');
    if (isSilent) this.endSocket();
    else this.close(error, error.code === 403 && this.handshake ? 0 : methodId);
  }

  /** Destroys the socket without sending connection.close. */
  abort(reason: string): void {
    if (!this.releasePromise) this.broker.log.info({ connection: this.name }, `dropping a connection: ${reason}`);
    this.stream.destroy();
  }

  private onRead(input: Slab, length: number): void {
    this.bytesReceived += length;
    if (this.phase === 'ended') return;
    const { messageCounters } = this.broker;
    const { published } = messageCounters;
    this.beginFrames();
    const { unfilledBytes } = this.frameReservation;
    if (unfilledBytes > 0) this.admission.recordReceivedBytes(this.frameReservation, Math.min(length, unfilledBytes));
    const headerBytes = Math.min(length, this.handshake?.missingHeaderBytes ?? 0);
    if (headerBytes > 0 && !this.handshake!.readHeader(input.getRange(0, headerBytes))) return this.endSocket();
    try {
      this.reader.read(input, headerBytes, length);
    } catch (error) {
      this.fail(error, 0);
      this.endSocket();
    }
    this.finishFrames();
    const hasPublished = messageCounters.published > published;
    this.output.flushAfterRead(hasPublished);
    if (this.output.isBackedUp) this.readFlowControl.setPaused(PauseReason.unreadReplies, true);
    this.readFlowControl.recordRead(
      length,
      hasPublished ? this.ioScheduler.publisherReadBudget : this.ioScheduler.defaultReadBudget,
    );
    this.ioScheduler.poll.recordTraffic();
    this.limitNextRead(length);
  }

  /** The rest of a large method or header frame is read only once the inbound budget has admitted it. */
  private reservePartialFrame(): void {
    const { admission, frameReservation, readFlowControl } = this;
    const bytes =
      this.reader.partialFrameBytes > MIN_RESERVED_FRAME_BYTES && !this.releasePromise
        ? this.reader.partialFrameBytes
        : 0;
    const isReserved = bytes === frameReservation.bytes && (bytes === 0 || frameReservation.unfilledBytes > 0);
    if (isReserved || readFlowControl.isPausedBy(PauseReason.partialFrame)) return;
    // A complete header frame whose message is not yet admitted still uses memory, in a `PendingFrameBuffer`.
    if (admission.isBlocked && frameReservation.bytes > 0) return;
    admission.release(frameReservation);
    if (bytes === 0 || admission.tryReserve(frameReservation, bytes)) return;
    readFlowControl.setPaused(PauseReason.partialFrame, true);
    void admission
      .waitForReservation(frameReservation, bytes)
      .then(() => readFlowControl.setPaused(PauseReason.partialFrame, false));
  }

  /**
   * Bytes that were read must be buffered here, so the read size is limited to what the pending-frame buffers can hold.
   */
  private limitNextRead(lastReadBytes: number): void {
    const { stream, broker } = this;
    if (!(stream instanceof PlainSocket)) return;
    this.hasReadInBulk ||= lastReadBytes >= MIN_READ_BYTES;
    const canReadInBulk = this.hasReadInBulk && !this.admission.hasAlarm && !this.admission.isBlocked;
    stream.limitReadSize(canReadInBulk ? (READS_MEMORY_SHARE * broker.memory.limitBytes) / broker.connections.size : 0);
  }

  private *refreshAckTimeouts(): SlicedJob {
    for (const { channelConsumers, unacknowledged } of this.channels.values()) {
      yield* channelConsumers.refreshAckTimeouts();
      yield 1 + unacknowledged;
    }
  }

  private openChannel(number: number, methodId: number): void {
    const { session, channels, login } = this;
    if (!session || methodId !== OPEN_CHANNEL) throw new AmqpError('CHANNEL_ERROR', "expected 'channel.open'");
    if (channels.size >= login.channelMax) {
      throw new AmqpError(
        'NOT_ALLOWED',
        `number of channels opened (${channels.size}) has reached the negotiated channel_max (${login.channelMax})`,
      );
    }
    checkChannelLimit(this.broker, login.user);
    this.reserveConsumerBytes(CHANNEL_BYTES, 'RESOURCE_ERROR');
    channels.set(number, new Channel(this, session, number));
    this.output.sendMethod(number, { name: 'channel.open-ok', channelId: Buffer.alloc(0) });
  }

  private executeMethod(method: Method, methodId: number): void {
    this.latestChannel = undefined;
    this.pendingFrames.bufferUntil(this.handleMethod(method).catch((error: unknown) => this.fail(error, methodId)));
  }

  private async handleMethod(method: Method): Promise<void> {
    if (method.name === 'connection.close') {
      await Promise.all([...this.channels.values()].map(({ pendingFrames }) => pendingFrames.waitUntilIdle()));
      await this.release();
      this.sendIfOpen(0, { name: 'connection.close-ok' });
      // The client closes the socket: some report an error if EOF immediately follows close-ok.
      this.phase = 'ended';
      return;
    }
    if (this.handshake) return this.handshake.handleMethod(method, (vhost) => this.openSession(vhost));
    if (method.name === 'connection.blocked' || method.name === 'connection.unblocked') return;
    if (method.name !== 'connection.update-secret') {
      throw new AmqpError('COMMAND_INVALID', `unexpected method '${method.name}' on channel 0`);
    }
    // A password does not expire, so there is nothing to renew. RabbitMQ accepts any secret too.
    this.sendIfOpen(0, { name: 'connection.update-secret-ok' });
  }

  private openSession(vhost: Vhost): void {
    const { broker, login } = this;
    this.handshake = undefined;
    this.session = new VhostSession(vhost, login.user, this.id);
    this.reader.frameMax = login.frameMax;
    clearTimeout(this.timer);
    if (login.heartbeat > 0) this.timer = startHeartbeat(login.heartbeat, this);
    broker.connections.set(this.id, this);
    vhost.connections.add(this);
    broker.churn.connectionsOpened++;
    broker.log.debug({ connection: this.name, user: login.user, vhost: login.vhost }, 'opened a connection');
    this.onAlarmsChanged();
    this.output.sendMethod(0, { name: 'connection.open-ok', knownHosts: '' });
  }

  private onFrameWhileClosing(methodId: number): void {
    if (this.phase !== 'closing' || (methodId !== CLOSE && methodId !== CLOSE_OK)) return;
    if (methodId === CLOSE) this.output.sendMethod(0, { name: 'connection.close-ok' });
    this.endSocket();
  }

  private async waitForPendingFrames(): Promise<void> {
    await this.pendingFrames.waitUntilIdle();
    for (const { pendingFrames } of this.channels.values()) await pendingFrames.waitUntilIdle();
  }

  /**
   * Flushes the output and half-closes the socket. Keeps reading: closing with unread input sends RST, which can
   * discard the final frames at the client.
   */
  private endSocket(): void {
    void this.release();
    this.phase = 'ended';
    this.output.flush();
    if (this.stream.writable) this.stream.end();
  }

  /** Releases the connection's resources. Resolves once its exclusive and auto-delete queues are deleted. */
  private release(): Promise<unknown> {
    if (this.releasePromise) return this.releasePromise;
    const { broker, session } = this;
    const channels = [...this.channels.values()];
    this.channels.clear();
    this.latestChannel = undefined;
    this.releasePromise = Promise.allSettled([...channels.map((channel) => channel.release()), session?.end()]);
    for (const { pendingFrames } of channels) pendingFrames.clear();
    this.admission.cancel(this.frameReservation);
    this.readFlowControl.resume();
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.stream.destroy(), CLOSE_TIMEOUT_MS);
    if (broker.connections.delete(this.id)) broker.churn.connectionsClosed++;
    session?.vhost.connections.delete(this);
    return this.releasePromise;
  }
}
