import type { Slab } from '../../memory/slab.ts';
import {
  BODY_FRAME,
  CONTENT_HEADER_BYTES,
  FRAME_MIN_BYTES,
  HEADER_FRAME,
  METHOD_FRAME,
} from '../../protocols/amqp091/frames.ts';
import { encodeMethod, getMethodId } from '../../protocols/amqp091/methods.ts';
import { decodeProperties, type Properties } from '../../message/properties.ts';
import { publish } from './methods.ts';
import { encodeBodyFrames, encodeHeaderFrame } from './content.ts';
import { CHANNEL, ClientConnection } from './client-connection.ts';

const DELIVER = getMethodId('basic.deliver');
const BODY_BYTES = 1024;
const BODY = encodeBodyFrames(BODY_BYTES, FRAME_MIN_BYTES);

/** Sends and receives one message at a time, with properties of its own. */
export class RequestReplyClient extends ClientConnection {
  onMessage: (properties: Properties) => void = () => {};
  private properties: Properties = {};

  send(queue: string, properties: Properties): void {
    const method = encodeMethod(CHANNEL, publish('', queue));
    this.socket.write(Buffer.concat([method, encodeHeaderFrame(properties, BODY_BYTES), ...BODY]));
  }

  override onFrame(type: number, channel: number, input: Slab, start: number, end: number): void {
    if (type === HEADER_FRAME) {
      this.properties = decodeProperties(input.bytes.subarray(start + CONTENT_HEADER_BYTES, end));
    } else if (type === BODY_FRAME) {
      // The replies to one read are batched into one write.
      if (!this.socket.writableCorked) this.socket.cork();
      this.onMessage(this.properties);
    } else if (type === METHOD_FRAME && input.view.getUint32(start) !== DELIVER) {
      super.onFrame(type, channel, input, start, end);
    }
  }

  protected override afterRead(): void {
    this.socket.uncork();
  }
}
