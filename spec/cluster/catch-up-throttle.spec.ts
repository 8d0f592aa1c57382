import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { CatchUpThrottle, type ThrottledSender } from '../../lib/cluster/replication/catch-up-throttle.ts';

const BATCH_BYTES = 512 << 10;

/** `batches` is the number of batches to send, by sender name. `events` records each batch and each window end. */
function startSenders(batches: Record<string, number>) {
  const throttle = new CatchUpThrottle();
  const events: string[] = [];
  const senders = Object.keys(batches).map((name) => {
    const sender: ThrottledSender = {
      wake() {
        for (; batches[name] > 0; batches[name]--) {
          if (!throttle.hasCapacity(sender)) return;
          throttle.consume(BATCH_BYTES);
          events.push(name);
        }
        throttle.removeSender(sender);
      },
      endWindow: () => events.push(`${name}?`),
    };
    return sender;
  });
  for (const sender of senders) sender.wake();
  return { throttle, senders, takeEvents: () => events.splice(0).join(' ') };
}

test('backlogs are sent one window at a time, and a large one does not starve a small one', () => {
  const { throttle, senders, takeEvents } = startSenders({ large: 5, small: 1, other: 2 });
  const [large, , other] = senders;
  assert.is(takeEvents(), 'large large large?');
  large.wake();
  assert.is(takeEvents(), '');
  throttle.acknowledgeWindow(large);
  assert.is(takeEvents(), 'small other other?');
  throttle.acknowledgeWindow(other);
  assert.is(takeEvents(), 'large large large?');
});

test('when a sender leaves before its acknowledgement, the next requests its own', () => {
  const { throttle, senders, takeEvents } = startSenders({ gone: 5, next: 1 });
  const [gone, next] = senders;
  takeEvents();
  throttle.removeSender(gone);
  throttle.acknowledgeWindow(gone);
  assert.is(takeEvents(), 'next?');
  throttle.acknowledgeWindow(next);
  assert.is(takeEvents(), 'next');
});

test.run();
