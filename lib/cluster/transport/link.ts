import type { Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import { Slab } from '../../memory/slab.ts';
import type { ByteSource } from '../../net/byte-source.ts';
import { ReadFlowControl, PauseReason } from '../../net/read-flow-control.ts';
import { ReadBudget } from '../../net/read-budget.ts';
import type { GatherList } from '../../storage/io/gather-list.ts';
import type { RecordRef } from '../../storage/record.ts';
import type { Store } from '../../storage/store.ts';
import type { Clock } from '../../runtime/clock.ts';
import { createIterationScheduler } from '../../runtime/scheduler.ts';
import { AsyncCondition, withTimeout } from '../../runtime/async-condition.ts';
import { encodeFramePrefix, LinkFrameReader, MAX_RECORD_BYTES } from './frames.ts';
import { BurstAllowance } from './burst-allowance.ts';

/** The frame size limits before and after authentication. */
const MAX_HANDSHAKE_BYTES = 16 << 10;
const MAX_FRAME_BYTES = MAX_RECORD_BYTES + (40 << 20);
const MAX_BUFFERED_BYTES = 2 << 20;
/** Carries the handshake, then heartbeats, and finally `goaway`. */
const CONTROL_SUBSTREAM_ID = 0;
/** How long a stopping node waits for the peer to close the socket. */
const SHUTDOWN_TIMEOUT_MS = 2000;

/** A receiver ignores a `type` that it does not know. */
type ControlMessage =
  | { type: 'heartbeat' }
  /** The substreams with ids above `lastHeard` have had no effect. */
  | { type: 'goaway'; lastHeard: number }
  /** The receiver of the substream with id `substreamId` has no service of the requested name. */
  | { type: 'unsupported'; substreamId: number };

export interface SubstreamHandler<In> {
  receive(message: In, records: RecordRef[]): void;
  /** The peer has closed the substream, or the link has ended. `isUnprocessed` if nothing sent on it had any effect. */
  onClose(isUnprocessed: boolean): void;
  /** Called before `onClose` if the other node does not have the service. */
  onUnsupported?(): void;
}

/** One ordered stream multiplexed on a link. The dialling side opens it, and either side closes it. */
export interface Substream<Out> {
  readonly link: Link;
  /** Takes ownership of `records`, and releases them once written. */
  send(message: Out, records?: GatherList): void;
  close(): void;
}

export interface LinkOwner {
  onHandshakeMessage(message: unknown): void;
  /** Called with the first message of a substream that the peer opens. */
  onSubstreamOpen(
    substream: Substream<unknown>,
    openRequest: unknown,
    records: RecordRef[],
  ): SubstreamHandler<never> | 'unsupported' | undefined;
  onClose(reason: unknown): void;
}

/** Copies `chunks`, which total `bytes`, into a pooled slab that the caller releases. */
function concatChunks(chunks: Uint8Array[], bytes: number): Slab {
  const joined = Slab.acquire(bytes);
  let offset = 0;
  for (const chunk of chunks) {
    joined.bytes.set(chunk, offset);
    offset += chunk.length;
  }
  return joined;
}

/** A connection between two nodes. All frames of one event-loop iteration are sent in one write. */
export class Link {
  readonly createdAt: number;
  lastReceivedAt: number;
  pausedAt: number | undefined = undefined;
  isClosed = false;
  isAuthenticated = false;
  /** Notified when `isFull` becomes false. */
  readonly drained = new AsyncCondition();
  readonly burstAllowance = new BurstAllowance();
  private readonly clock: Pick<Clock, 'now'>;
  private stream: Duplex;
  private readFlowControl: ReadFlowControl;
  /** Not shared: a link carries heartbeats and the traffic of many clients, so it must not wait for other sockets. */
  private readonly budget = new ReadBudget();
  private readonly owner: LinkOwner;
  private readonly reader: LinkFrameReader;
  private readonly substreams = new Map<number, SubstreamHandler<never>>();
  private isEncrypted = false;
  private lastSubstreamId = CONTROL_SUBSTREAM_ID;
  private lastProcessedSubstreamId = Infinity;
  private chunks: Uint8Array[] = [];
  private gatherLists: GatherList[] = [];
  private unsentBytes = 0;
  private unwrittenBytes = 0;
  private capacityWaiters = new Set<() => void>();
  private readonly scheduleFlush = createIterationScheduler(() => this.flush());

  constructor(source: ByteSource, clock: Pick<Clock, 'now'>, owner: LinkOwner) {
    this.owner = owner;
    this.clock = clock;
    this.createdAt = this.lastReceivedAt = clock.now;
    this.reader = new LinkFrameReader(MAX_HANDSHAKE_BYTES, (id, message, records) =>
      this.dispatch(id, message, records),
    );
    this.stream = this.startReading(source);
    this.readFlowControl = new ReadFlowControl(this.stream);
  }

  get isFull(): boolean {
    return this.unsentBytes + this.unwrittenBytes >= MAX_BUFFERED_BYTES && !this.isClosed;
  }

  /** After returning false, calls `wake` once the link has capacity. */
  hasCapacity(wake: () => void): boolean {
    if (this.isFull) this.capacityWaiters.add(wake);
    return !this.isFull;
  }

  markAuthenticated(): void {
    this.isAuthenticated = true;
    this.reader.maxFrameBytes = MAX_FRAME_BYTES;
  }

  sendHandshake(message: unknown): void {
    this.send(CONTROL_SUBSTREAM_ID, message, undefined);
  }

  sendControl(message: ControlMessage): void {
    this.send(CONTROL_SUBSTREAM_ID, message, undefined);
  }

  /** Sends and receives everything from here on through the TLS stream that `wrapSocket` puts around the socket. */
  startEncryption(wrapSocket: (socket: Socket) => ByteSource): void {
    this.flush();
    this.isEncrypted = true;
    this.stream = this.startReading(wrapSocket(this.stream as Socket));
    this.readFlowControl = new ReadFlowControl(this.stream);
  }

  open<In, Out>(openRequest: unknown, handler: SubstreamHandler<In>, records?: GatherList): Substream<Out> {
    const substream = this.createSubstream(++this.lastSubstreamId);
    this.substreams.set(this.lastSubstreamId, handler);
    substream.send(openRequest, records);
    // Substream ids are never reused, so a link that has exhausted them is closed and dialled again.
    if (this.lastSubstreamId === 2 ** 32 - 1) queueMicrotask(() => this.close('substream ids exhausted'));
    return substream;
  }

  pauseWhileCongested(store: Pick<Store, 'isCongested' | 'waitUntilUncongested'>): void {
    if (!store.isCongested || this.pausedAt !== undefined) return;
    this.pausedAt = this.lastReceivedAt;
    this.readFlowControl.setPaused(PauseReason.congestion, true);
    void store.waitUntilUncongested().then(() => {
      this.pausedAt = undefined;
      this.readFlowControl.setPaused(PauseReason.congestion, false);
    });
  }

  close(reason: unknown): void {
    this.endTraffic(reason);
    this.stream.destroy();
  }

  /**
   * Sends `goaway`, so that the peer knows which substreams were processed, and waits for it to close. Closing a socket
   * with unread input sends RST, which can discard the `goaway` at the peer.
   */
  async closeGracefully(): Promise<void> {
    if (this.isAuthenticated) {
      this.sendControl({ type: 'goaway', lastHeard: this.lastSubstreamId });
      this.endTraffic('stopping');
      this.readFlowControl.resume();
      await withTimeout(SHUTDOWN_TIMEOUT_MS, new Promise((resolve) => this.stream.end().once('close', resolve)));
    }
    this.close('stopping');
  }

  private startReading(source: ByteSource): Duplex {
    const stream = source((input, length) => {
      if (this.isClosed) return;
      this.lastReceivedAt = this.clock.now;
      try {
        this.reader.read(input, length);
      } catch (error) {
        this.close(error);
      }
      this.readFlowControl.recordRead(length, this.budget);
    });
    stream.on('error', (error) => this.close(error));
    for (const event of ['end', 'close']) stream.on(event, () => this.close('closed by the peer'));
    return stream;
  }

  private endTraffic(reason: unknown): void {
    if (this.isClosed) return;
    this.flush();
    this.isClosed = true;
    this.owner.onClose(reason);
    for (const id of this.substreams.keys()) this.endSubstream(id);
    this.drained.notifyAll();
  }

  private createSubstream(id: number): Substream<unknown> {
    return {
      link: this,
      send: (message, records) => this.send(id, message, records),
      close: () => {
        this.substreams.delete(id);
        this.send(id, null, undefined);
      },
    };
  }

  private endSubstream(id: number, isUnprocessed = id > this.lastProcessedSubstreamId): void {
    const handler = this.substreams.get(id);
    this.substreams.delete(id);
    handler?.onClose(isUnprocessed);
  }

  private dispatch(id: number, message: unknown, records: RecordRef[]): void {
    if (this.isClosed) return;
    if (!this.isAuthenticated) return this.owner.onHandshakeMessage(message);
    if (id === CONTROL_SUBSTREAM_ID) return this.handleControl(Object(message) as ControlMessage);
    if (message === null) return this.endSubstream(id);
    if (id <= this.lastSubstreamId) return this.substreams.get(id)?.receive(message as never, records);
    this.lastSubstreamId = id;
    const handler = this.owner.onSubstreamOpen(this.createSubstream(id), message, records);
    if (handler === 'unsupported') this.sendControl({ type: 'unsupported', substreamId: id });
    else if (handler) this.substreams.set(id, handler);
  }

  private handleControl(message: ControlMessage): void {
    if (message.type === 'goaway') {
      this.lastProcessedSubstreamId = message.lastHeard;
      this.close('it is stopping');
    } else if (message.type === 'unsupported') {
      this.substreams.get(message.substreamId)?.onUnsupported?.();
      this.endSubstream(message.substreamId, true);
    }
  }

  private send(id: number, message: unknown, records: GatherList | undefined): void {
    if (this.isClosed) return records?.release();
    const prefix = encodeFramePrefix(id, message, records?.bytes ?? 0);
    this.chunks.push(prefix);
    this.unsentBytes += prefix.length;
    if (records) {
      this.chunks.push(...records.getBuffers());
      this.gatherLists.push(records);
      this.unsentBytes += records.bytes;
    }
    this.scheduleFlush();
  }

  private flush(): void {
    const { stream, chunks, gatherLists, unsentBytes: bytes } = this;
    if (chunks.length === 0) return;
    this.chunks = [];
    this.gatherLists = [];
    this.unsentBytes = 0;
    this.unwrittenBytes += bytes;
    // TLS needs one contiguous input, and Node would allocate it anew for each write.
    const joined = this.isEncrypted && chunks.length > 1 ? concatChunks(chunks, bytes) : undefined;
    const onWritten = (): void => {
      joined?.release();
      for (const gather of gatherLists) gather.release();
      this.unwrittenBytes -= bytes;
      if (!this.isFull) this.notifyCapacityWaiters();
    };
    if (joined) return void stream.write(joined.getRange(0, bytes), onWritten);
    const last = chunks.pop()!;
    stream.cork();
    for (const chunk of chunks) stream.write(chunk);
    stream.write(last, onWritten);
    stream.uncork();
  }

  private notifyCapacityWaiters(): void {
    const waiters = this.capacityWaiters;
    this.burstAllowance.reset();
    this.drained.notifyAll();
    if (waiters.size === 0) return;
    this.capacityWaiters = new Set();
    for (const wake of waiters) wake();
  }
}
