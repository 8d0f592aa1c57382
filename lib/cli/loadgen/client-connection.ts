import { connect as connectPlain, isIP, type Socket } from 'node:net';
import { connect as connectTls } from 'node:tls';
import { Slab } from '../../memory/slab.ts';
import { createStringField } from '../../message/field-values.ts';
import { type FrameHandler, FrameReader, METHOD_FRAME, PROTOCOL_HEADER } from '../../protocols/amqp091/frames.ts';
import { decodeMethod, encodeMethod, type Method } from '../../protocols/amqp091/methods.ts';
import { close, OPEN_CHANNEL } from './methods.ts';

export const CHANNEL = 1;
const FRAME_MAX_BYTES = 128 * 1024;
const RESPONSE_TIMEOUT_MS = 60_000;

/** Shared by all connections, since each read is processed before the next. */
const readBuffer = Slab.wrap(Buffer.allocUnsafeSlow(512 * 1024));

export function parseAmqpUrl(text: string): URL {
  const url = URL.parse(text);
  if (url?.hostname && /^amqps?:$/.test(url.protocol)) return url;
  throw new Error('the URL must look like amqp://user:password@host:5672/vhost, or amqps://…');
}

export type ClientConnectionClass<Kind extends ClientConnection> = new (
  url: URL,
  onFailure: (error: Error) => void,
) => Kind;

/** A client connection with one channel. Subclasses take the frames that must be fast. */
export class ClientConnection implements FrameHandler {
  protected readonly socket: Socket;
  protected frameMax = FRAME_MAX_BYTES;
  private readonly url: URL;
  private readonly frames = new FrameReader(this, FRAME_MAX_BYTES);
  private readonly awaitingReplies: ((reply: Method) => void)[] = [];

  /** After `onFailure`, no call on this connection ever settles. */
  constructor(url: URL, onFailure: (error: Error) => void) {
    this.url = url;
    const isTls = url.protocol === 'amqps:';
    const host = url.hostname.replace(/^\[|\]$/g, '');
    const options = {
      host,
      servername: isIP(host) ? undefined : host,
      port: Number(url.port || (isTls ? 5671 : 5672)),
      onread: { buffer: readBuffer.bytes, callback: (length: number) => this.read(length) },
    };
    this.socket = (isTls ? connectTls(options) : connectPlain(options)).setNoDelay();
    const fail = (reason: string) => onFailure(new Error(`${url.host}: ${reason}`));
    this.socket.on('error', (error) => fail(error.message || String(Reflect.get(error, 'code'))));
    this.socket.on('end', () => fail('the broker closed the connection'));
    this.socket.setTimeout(RESPONSE_TIMEOUT_MS, () => {
      if (this.awaitingReplies.length > 0) fail(`no response from the broker for ${RESPONSE_TIMEOUT_MS} ms`);
    });
  }

  async open(): Promise<void> {
    const [user, password] = [this.url.username, this.url.password].map(decodeURIComponent);
    await this.request(PROTOCOL_HEADER);
    const tune = (await this.call({
      name: 'connection.start-ok',
      clientProperties: {
        product: createStringField('leveret perf'),
        capabilities: {
          type: 'F',
          value: { authentication_failure_close: { type: 't', value: true } },
        },
      },
      mechanism: 'PLAIN',
      response: Buffer.from(user ? `\0${user}\0${password}` : '\0guest\0guest'),
      locale: 'en_US',
    })) as Method<'connection.tune'>;
    const frameMax = (this.frameMax = Math.min(tune.frameMax || Infinity, FRAME_MAX_BYTES));
    this.socket.write(encodeMethod(0, { name: 'connection.tune-ok', channelMax: CHANNEL, frameMax, heartbeat: 0 }));
    const virtualHost = decodeURIComponent(this.url.pathname.slice(1)) || '/';
    await this.call({ name: 'connection.open', virtualHost, capabilities: '', insist: false });
    await this.call(OPEN_CHANNEL);
  }

  call(method: Method): Promise<Method> {
    return this.request(encodeMethod(method.name.startsWith('connection.') ? 0 : CHANNEL, method));
  }

  async close(): Promise<void> {
    await this.call(close('connection.close'));
    this.destroy();
  }

  destroy(): void {
    this.socket.destroy();
  }

  onFrame(type: number, _channel: number, input: Slab, start: number, end: number): void {
    if (type !== METHOD_FRAME) return;
    const method = decodeMethod(input.bytes, start, end);
    if (method.name === 'connection.close' || method.name === 'channel.close') {
      throw new Error(method.replyText);
    }
    this.awaitingReplies.shift()?.(method);
  }

  protected afterRead(): void {}

  private request(frame: Buffer): Promise<Method> {
    this.socket.write(frame);
    return new Promise((resolve) => this.awaitingReplies.push(resolve));
  }

  private read(length: number): boolean {
    try {
      this.frames.read(readBuffer, 0, length);
      this.afterRead();
    } catch (error) {
      this.socket.destroy(error as Error);
    }
    return true;
  }
}
