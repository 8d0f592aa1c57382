import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { type EmbeddedBroker, withBroker } from '../../support/broker.ts';
import { waitForCloseError } from '../../support/clients.ts';
import { declareAndPublish, subscribe, waitForReadyCount } from '../../support/messages.ts';

const HOUR_MS = 3_600_000;

const setTimeoutPolicy = (broker: EmbeddedBroker, queue: string, timeoutMs: number) =>
  broker.api('PUT', `policies/%2F/${queue}`, { pattern: `^${queue}$`, definition: { 'consumer-timeout': timeoutMs } });

const countTimers = () => process.getActiveResourcesInfo().filter((type) => type === 'Timeout').length;

test('a policy that is set or shortened later releases outstanding deliveries', () =>
  withBroker(async (broker) => {
    await setTimeoutPolicy(broker, 'shortened', HOUR_MS);
    for (const queue of ['consumed', 'shortened', 'cancelled', 'fetched']) {
      const inspector = await declareAndPublish(broker, queue, ['job']);
      const channel = await broker.openChannel();
      if (queue === 'fetched') await channel.get(queue);
      else await (await subscribe(channel, queue, { consumerTag: 'worker' }))(1);
      if (queue === 'cancelled') await channel.cancel('worker');

      const closed = waitForCloseError(channel);
      await setTimeoutPolicy(broker, queue, 50);
      assert.match((await closed).message, /406.*timed out. Timeout value used: 50 ms/);
      await waitForReadyCount(inspector, queue, 1);
    }
  }));

test('a policy that is removed no longer applies to outstanding deliveries', () =>
  withBroker(async (broker) => {
    await declareAndPublish(broker, 'exempt', ['job']);
    await declareAndPublish(broker, 'timed', ['job']);
    await setTimeoutPolicy(broker, 'exempt', HOUR_MS);
    const channel = await broker.openChannel();
    const receive = await subscribe(channel, 'exempt');
    await receive(1);
    await setTimeoutPolicy(broker, 'exempt', 1500);
    await broker.api('DELETE', 'policies/%2F/exempt');

    const closed = waitForCloseError(channel);
    await channel.consume('timed', () => {}, { arguments: { 'x-consumer-timeout': 1501 } });
    assert.match((await closed).message, /Timeout value used: 1501 ms/);
  }));

test('distinct timeouts of consumers share one timer', () =>
  withBroker(async (broker) => {
    const consumerCount = 100;
    const channel = await declareAndPublish(broker, 'jobs', Array(consumerCount).fill('job'));
    await channel.prefetch(1);
    const timerCountBefore = countTimers();
    for (let index = 0; index < consumerCount; index++) {
      const options = { arguments: { 'x-consumer-timeout': HOUR_MS - index } };
      await channel.cancel((await channel.consume('jobs', () => {}, options)).consumerTag);
    }
    assert.ok(countTimers() - timerCountBefore < 10, `${countTimers() - timerCountBefore} new timers`);
  }));

test.run();
