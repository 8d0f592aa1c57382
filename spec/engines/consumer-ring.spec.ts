import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { ConsumerRing } from '../../lib/engines/common/consumer-ring.ts';
import type { Consumer } from '../../lib/broker/queue-engine.ts';
import { createIntegerField } from '../../lib/message/field-values.ts';
import { createSeededRandom } from '../support/random.ts';

type TestConsumer = Consumer & { priority: number; isReady: boolean };

function addConsumer(ring: ConsumerRing, priority: number): TestConsumer {
  const consumer: TestConsumer = {
    priority,
    isReady: true,
    tag: '',
    noAck: false,
    exclusive: false,
    prefetch: 0,
    arguments: { 'x-priority': createIntegerField(priority) },
    hasCredit: () => consumer.isReady,
    deliver() {},
    onCancel() {},
  };
  ring.add(consumer, 'the queue');
  ring.wake(consumer);
  return consumer;
}

// With quadratic time this takes many minutes, and so passes the runner's timeout.
test('300,000 consumers join and leave, with one priority, with distinct ones, and with a single active one', () => {
  for (const [isSingleActive, priorityStep] of [
    [false, 0],
    [false, -1],
    [true, 0],
  ] as const) {
    const ring = new ConsumerRing(isSingleActive);
    const consumers = Array.from({ length: 300_000 }, (_, index) => addConsumer(ring, index * priorityStep));
    assert.ok(consumers.every((consumer) => ring.peekConsumer() === consumer && ring.remove(consumer)));
    assert.is(ring.peekConsumer(), undefined);
  }
});

test('the ring always picks a consumer of the highest priority that has credit', () => {
  const random = createSeededRandom();
  const ring = new ConsumerRing(false);
  const consumers: TestConsumer[] = [];
  for (let step = 0; step < 20_000; step++) {
    const index = random.integer(0, 11);
    const consumer = consumers.at(index);
    if (!consumer) consumers.push(addConsumer(ring, random.integer(-10, 10)));
    else if (random.chance(0.3)) ring.remove(consumers.splice(index, 1)[0]);
    else if ((consumer.isReady = !consumer.isReady)) ring.wake(consumer);
    const priorities = consumers.filter(({ isReady }) => isReady).map(({ priority }) => priority);
    const picked = ring.peekConsumer() as TestConsumer | undefined;
    assert.is(picked?.priority ?? -Infinity, Math.max(...priorities), `step ${step}`);
    if (picked) ring.advance();
  }
});

test.run();
