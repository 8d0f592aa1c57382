import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import net from 'node:net';
import tls from 'node:tls';
import { assertCloseReason, type ReplyTextMatcher } from './close-reason.ts';
import { getCredentials, getPort, getVhost } from './target.ts';
import { AsyncQueue } from './async.ts';
import { createHexField, type RawTable, createStringField } from '../raw/fields.ts';
import {
  decodeHeader,
  decodeMethod,
  encodeFrame,
  encodeHeader,
  encodeMethod,
  FRAME,
  getMethodName,
} from '../raw/frames.ts';
import type { Method, MethodName, Values } from '../raw/frames.ts';

const FRAME_OVERHEAD_BYTES = 8;

type Frame = { type: number; channel: number; payload: Buffer };
export type Content = { properties: Values; body: Buffer; bodyFrameSizes: number[] };
export type Handshake = { header?: string; capabilities?: string[]; login?: Values; tune?: Values; vhost?: string };

/** Frame-level client, for frames that amqplib cannot send or does not expose. `channel` defaults to 1. */
export class RawClient {
  /** Sent as a client property, to find the connection in the HTTP API. */
  readonly id = randomUUID();
  heartbeats = 0;
  /** Received bytes that do not yet form a complete frame. */
  unparsed = Buffer.alloc(0);
  private frameMax = 131_072;
  private readonly socket: net.Socket;
  private readonly frames = new AsyncQueue<Frame | 'closed'>('frame');
  private readonly url: URL;

  constructor(url: URL) {
    this.url = url;
    const address = { host: url.hostname.replace(/^\[|\]$/g, ''), port: getPort(url) };
    this.socket = url.protocol === 'amqps:' ? tls.connect(address) : net.connect(address);
    this.socket.setNoDelay();
    this.socket.on('data', (chunk: Buffer) => this.parseFrames(chunk));
    this.socket.on('error', () => {}); // A reset is one of the ways to close, and 'close' follows it.
    this.socket.on('close', () => this.frames.put('closed'));
  }

  get isOpen(): boolean {
    return this.socket.readable;
  }

  /** Sends the protocol header and returns the arguments of connection.start. */
  start({ header = 'AMQP\0\0\x09\x01' }: Handshake = {}): Promise<Values> {
    this.write(Buffer.from(header, 'latin1'));
    return this.expect('connection.start');
  }

  /** Runs the handshake up to and including connection.start-ok. */
  async logIn(handshake: Handshake = {}): Promise<void> {
    await this.start(handshake);
    const { username, password } = getCredentials(this.url);
    const capabilities: RawTable = Object.fromEntries(
      (handshake.capabilities ?? []).map((name) => [name, createHexField('t', '01')]),
    );
    const properties = { id: createStringField(this.id), capabilities: { letter: 'F', value: capabilities } };
    const login = { mechanism: 'PLAIN', response: `\0${username}\0${password}`, ...handshake.login };
    this.send('connection.start-ok', { properties, locale: 'en_US', ...login }, 0);
  }

  /** Runs the handshake up to and including connection.open. */
  async requestOpen(handshake: Handshake = {}): Promise<void> {
    await this.logIn(handshake);
    const tune: Values = { ...(await this.expect('connection.tune')), heartbeat: 0, ...handshake.tune };
    this.frameMax = Number(tune.frameMax) || this.frameMax;
    this.send('connection.tune-ok', tune, 0);
    this.send('connection.open', { vhost: handshake.vhost ?? getVhost(this.url) }, 0);
  }

  /** Completes the handshake and opens channel 1. */
  async open(handshake: Handshake = {}): Promise<this> {
    await this.requestOpen(handshake);
    await this.expect('connection.open-ok');
    await this.call('channel.open');
    return this;
  }

  write(bytes: Buffer): void {
    this.socket.write(bytes);
  }

  sendCorked(send: () => void): void {
    this.socket.cork();
    send();
    this.socket.uncork();
  }

  sendFrame(type: number, payload: Buffer, channel = 1): void {
    this.write(encodeFrame(type, channel, payload));
  }

  send(name: MethodName, values: Values = {}, channel = 1): void {
    this.sendFrame(FRAME.method, encodeMethod(name, values), channel);
  }

  call(name: MethodName, values: Values = {}, channel = 1): Promise<Values> {
    this.send(name, values, channel);
    return this.expect(`${name}-ok` as MethodName);
  }

  publish(route: Values, content: Buffer | string, properties: Values = {}): void {
    const body = Buffer.from(content);
    this.send('basic.publish', route);
    this.sendFrame(FRAME.header, encodeHeader(body.length, properties));
    const maxBodyBytes = this.frameMax - FRAME_OVERHEAD_BYTES;
    for (let start = 0; start < body.length; start += maxBodyBytes)
      this.sendFrame(FRAME.body, body.subarray(start, start + maxBodyBytes));
  }

  /** The next method, which is named `closed` if the socket ended instead. */
  async next(): Promise<Method> {
    const frame = await this.frames.take();
    if (frame === 'closed') return { name: 'closed', values: {} };
    assert.equal(frame.type, FRAME.method, `expected a method frame, got frame type ${frame.type}`);
    return decodeMethod(frame.payload);
  }

  async expect(expected: MethodName | 'closed'): Promise<Values> {
    const { name, values } = await this.next();
    assert.equal(name, expected, `expected ${expected}, got ${name} ${JSON.stringify(values.text ?? '')}`);
    return values;
  }

  async expectClose(
    scope: 'channel' | 'connection',
    code: number,
    detail: ReplyTextMatcher,
    method?: string,
  ): Promise<void> {
    const close = await this.expect(`${scope}.close`);
    const failedMethod = getMethodName(close.classId as number, close.methodId as number);
    assertCloseReason(
      { code: close.code as number, text: close.text as string, method: failedMethod },
      code,
      detail,
      method,
    );
  }

  /** Reads the header and body frames that follow a deliver, get-ok or return. */
  async readContent(): Promise<Content> {
    const { bodyBytes, properties } = decodeHeader(await this.readPayload(FRAME.header));
    const chunks: Buffer[] = [];
    for (let received = 0; received < bodyBytes; received += chunks[chunks.length - 1].length) {
      chunks.push(await this.readPayload(FRAME.body));
    }
    const bodyFrameSizes = chunks.map((chunk) => chunk.length + FRAME_OVERHEAD_BYTES);
    return { properties, body: Buffer.concat(chunks), bodyFrameSizes };
  }

  /** Subscribes and waits for the first delivery. */
  async receive(queue: string, { noAck = true } = {}): Promise<Content> {
    await this.call('basic.consume', { queue, noAck });
    await this.expect('basic.deliver');
    return this.readContent();
  }

  stopReading(): void {
    this.socket.pause();
  }

  destroy(): void {
    this.socket.destroy();
  }

  private async readPayload(type: number): Promise<Buffer> {
    const frame = await this.frames.take();
    assert.ok(frame !== 'closed' && frame.type === type, `expected a frame of type ${type}`);
    return frame.payload;
  }

  private parseFrames(chunk: Buffer): void {
    this.unparsed = Buffer.concat([this.unparsed, chunk]);
    while (this.unparsed.length >= FRAME_OVERHEAD_BYTES) {
      const bytes = this.unparsed;
      const end = bytes.readUInt32BE(3) + FRAME_OVERHEAD_BYTES;
      if (bytes.length < end) return;
      this.unparsed = bytes.subarray(end);
      if (bytes[0] === FRAME.heartbeat) this.heartbeats++;
      else this.frames.put({ type: bytes[0], channel: bytes.readUInt16BE(1), payload: bytes.subarray(7, end - 1) });
    }
  }
}
