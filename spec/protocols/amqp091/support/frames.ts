import type { RawClient } from '../../../../conformance/harness/raw-client.ts';
import { encodeFrame, encodeHeader, encodeMethod, FRAME, type Values } from '../../../../conformance/raw/frames.ts';

/** The method and the content header of a publish, without its body. */
export function encodePublishStart(route: Values, bodyBytes: number, properties: Values = {}, channel = 1): Buffer {
  return Buffer.concat([
    encodeFrame(FRAME.method, channel, encodeMethod('basic.publish', route)),
    encodeFrame(FRAME.header, channel, encodeHeader(bodyBytes, properties)),
  ]);
}

/** Publishes `count` empty messages on channel 1 in one write. */
export function publishEmptyMessages(client: RawClient, route: Values, count: number): void {
  const frames = encodePublishStart(route, 0);
  client.write(Buffer.alloc(count * frames.length, frames));
}

export async function getMessageCount(client: RawClient, queue: string, channel = 1): Promise<number> {
  return Number((await client.call('queue.declare', { queue, passive: true }, channel)).messages);
}
