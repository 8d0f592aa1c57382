import { connect } from 'node:net';
import { encodeFrame, encodeHeader, FRAME } from '../../../../conformance/raw/frames.ts';
import { Slab } from '../../../../lib/memory/slab.ts';
import { ByteReader } from '../../../../lib/message/byte-reader.ts';
import { FrameReader, PROTOCOL_HEADER } from '../../../../lib/protocols/amqp091/frames.ts';
import { methodTable } from '../../../../lib/protocols/amqp091/method-table.ts';
import { decodeMethod, encodeMethod, getMethodId, type MethodName } from '../../../../lib/protocols/amqp091/methods.ts';
import { checkProperties, encodeProperties } from '../../../../lib/message/properties.ts';

const FRAME_MAX = 131_072;
const DEFAULTS = { bit: false, shortstr: '', longstr: Buffer.alloc(0), table: {} };
const DELIVER = getMethodId('basic.deliver');
const RETURN = getMethodId('basic.return');

/** Rejects a call that the broker responded to by closing the channel or the connection. */
export class ClosedError extends Error {}

/** One connection with one channel, whose keys and values are arbitrary bytes. It checks every frame that it gets. */
export class FuzzClient {
  readonly deliveries = [];
  confirmedCount = 0;
  nackCount = 0;
  publishCount = 0;
  closeError: ClosedError | undefined;
  private readonly socket;
  private pendingCall;
  private delivery;

  constructor(port: number) {
    const reader = new FrameReader(this, FRAME_MAX);
    this.socket = connect({ port, host: '127.0.0.1', noDelay: true })
      .on('data', (chunk) => reader.read(Slab.wrap(chunk), 0, chunk.length))
      .on('error', () => {})
      .on('close', () => this.fail('the socket closed'));
  }

  static async open(port: number) {
    const client = new FuzzClient(port);
    client.socket.write(PROTOCOL_HEADER);
    await client.waitForReply();
    await client.call('connection.start-ok', { mechanism: 'PLAIN', response: Buffer.from('\0guest\0guest') });
    client.send('connection.tune-ok', { frameMax: FRAME_MAX });
    await client.call('connection.open', { virtualHost: '/' });
    await client.call('channel.open');
    return client;
  }

  send(name: MethodName, values = {}) {
    const defaults = Object.entries(methodTable[name][2]).map(([field, domain]) => [field, DEFAULTS[domain] ?? 0]);
    const channel = name.startsWith('connection.') ? 0 : 1;
    this.socket.write(encodeMethod(channel, { ...Object.fromEntries(defaults), ...values, name }));
  }

  call(name: MethodName, values = {}) {
    this.send(name, values);
    return this.waitForReply();
  }

  publish(envelope: object, properties: object, body: Buffer) {
    this.publishCount++;
    this.send('basic.publish', envelope);
    const header = Buffer.concat([encodeHeader(body.length, {}).subarray(0, -2), encodeProperties(properties)]);
    this.socket.write(encodeFrame(FRAME.header, 1, header));
    for (let offset = 0; offset < body.length; offset += FRAME_MAX - 8) {
      this.socket.write(encodeFrame(FRAME.body, 1, body.subarray(offset, offset + FRAME_MAX - 8)));
    }
  }

  destroy() {
    this.socket.destroy();
  }

  onFrame(type: number, _channel: number, input: Slab, start: number, end: number) {
    if (type === FRAME.method) this.onMethod(input.bytes, start, end);
    if (type !== FRAME.header) return;
    checkProperties(input, start + 12, end);
    const properties = Buffer.from(input.bytes.subarray(start + 12, end));
    if (this.delivery) this.deliveries.push({ ...this.delivery, properties });
    this.delivery = undefined;
  }

  private onMethod(bytes: Buffer, start: number, end: number) {
    const reader = new ByteReader(bytes, start, end);
    const methodId = reader.readLong();
    if (methodId === RETURN) return;
    if (methodId === DELIVER) {
      reader.readShortString();
      const deliveryTag = reader.readLongLong();
      reader.readOctet();
      this.delivery = { deliveryTag, exchange: reader.readShortString(), routingKey: reader.readShortString() };
      return;
    }
    const method = decodeMethod(bytes, start, end);
    if (method.name === 'basic.nack') this.nackCount++;
    if (method.name === 'basic.ack' || method.name === 'basic.nack') this.confirmedCount = method.deliveryTag;
    else if ('replyText' in method) this.fail(`${method.replyCode} ${method.replyText}`);
    else this.pendingCall?.resolve(method);
  }

  private waitForReply() {
    if (this.closeError) return Promise.reject(this.closeError);
    this.pendingCall = Promise.withResolvers();
    return this.pendingCall.promise;
  }

  private fail(reason: string) {
    this.closeError ??= new ClosedError(reason);
    this.pendingCall?.reject(this.closeError);
  }
}
