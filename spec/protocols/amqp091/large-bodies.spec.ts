import { randomBytes } from 'node:crypto';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { withBroker } from '../../support/broker.ts';
import { createRawClient } from '../../support/raw.ts';

const FRAME_MAX = 128 << 10;

test('a body goes in one frame if it fits, and otherwise in short ones', () =>
  withBroker(async (broker) => {
    const channel = await broker.openConfirmChannel();
    const client = await createRawClient(broker).open({ tune: { frameMax: FRAME_MAX } });
    const splitFrameBytes = (32 << 10) + 8;
    const cases: [number, number[]][] = [
      [FRAME_MAX - 8, [FRAME_MAX]],
      [FRAME_MAX - 7, [splitFrameBytes, splitFrameBytes, splitFrameBytes, splitFrameBytes - 7]],
      [FRAME_MAX + 1, [splitFrameBytes, splitFrameBytes, splitFrameBytes, splitFrameBytes, 9]],
    ];
    for (const [size, frameSizes] of cases) {
      const { queue } = await channel.assertQueue(`long-${size}`);
      const sent = randomBytes(size);
      channel.sendToQueue(queue, sent);
      await channel.waitForConfirms();
      const { body, bodyFrameSizes } = await client.receive(queue);
      assert.ok(body.equals(sent));
      assert.equal(bodyFrameSizes, frameSizes);
    }
  }));

test.run();
