import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { LoginThrottle } from '../../lib/auth/login-throttle.ts';

test('after ten failures, a user gets one attempt every three seconds from that address', () => {
  const throttle = new LoginThrottle();
  for (let failure = 0; failure < 10; failure++) {
    assert.is(throttle.getWaitMs('a', 'ann', 0), 0);
    throttle.recordFailure('a', 'ann', 0);
  }
  assert.is(throttle.getWaitMs('a', 'ann', 0), 3000);
  assert.is(throttle.getWaitMs('a', 'ann', 3000), 0);
  throttle.recordFailure('a', 'ann', 3000);
  assert.is(throttle.getWaitMs('a', 'ann', 3000), 3000);
  assert.is(throttle.getWaitMs('b', 'ann', 3000), 0);
  assert.is(throttle.getWaitMs('a', 'bob', 3000), 0);
});

test('trying many names throttles the whole address', () => {
  const throttle = new LoginThrottle();
  for (let name = 0; name < 100; name++) throttle.recordFailure('a', `user${name}`, 0);
  assert.is(throttle.getWaitMs('a', 'another', 0), 500);
  assert.is(throttle.getWaitMs('b', 'another', 0), 0);
});

test('a throttled success is delayed like a failure, unless that user has logged in from that address', () => {
  const throttle = new LoginThrottle();
  const delays = Array.from({ length: 1000 }, () => throttle.computeDelayMs('a', 'ann', false, 0));
  assert.equal([delays[9], delays[10], delays[999]], [0, 1000, 1000]);
  assert.is(throttle.computeDelayMs('a', 'ann', true, 0), 1000);
  assert.is(throttle.computeDelayMs('a', 'ann', true, 0), 0);
  assert.is(throttle.computeDelayMs('a', 'bob', true, 0), 500);
  assert.is(throttle.computeDelayMs('b', 'ann', false, 0), 0);
  assert.is(throttle.computeDelayMs('a', 'ann', false, 3000), 0);
});

test.run();
