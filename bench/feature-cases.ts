import { setTimeout as sleep } from 'node:timers/promises';
import type { BrokerProcess } from '../spec/support/broker-process.ts';
import { type Case, type Measurements, withNewBroker } from './cases.ts';
import { getPeakMegabytes, measureSeconds } from './measurements.ts';
import { BODY_BYTES, fillQueues, waitUntil } from './workloads.ts';

const SEEKS = 100;
const HOUR_MS = 3_600_000;
const MAX_PENDING_DELAY_MS = 30 * 24 * HOUR_MS;
const MAX_UNCONFIRMED = 10_000;
const PROBES = 4000;
const PROBE_GAP_MS = 2;
const MAX_PROBE_DELAY_MS = 2000;

const getPreciseTime = (): number => performance.timeOrigin + performance.now();

/** From basic.consume to the first delivery, on a broker that has just started. */
async function seekByTime(broker: BrokerProcess, messages: number): Promise<Measurements> {
  const start = Date.now();
  const [stream] = await fillQueues(broker, messages, { queueType: 'stream', prefetch: 1 });
  // Well before the last message, so that each seek finds one.
  const spanMs = 0.8 * (Date.now() - start);
  await broker.kill();
  await broker.restart();
  let maxSeconds = 0;
  for (let seek = 0; seek < SEEKS; seek++) {
    const channel = await broker.openChannel();
    await channel.prefetch(1);
    const options = { arguments: { 'x-stream-offset': new Date(start + Math.random() * spanMs).toISOString() } };
    const firstDelivery = () =>
      new Promise((resolve, reject) => channel.consume(stream, resolve, options).catch(reject));
    maxSeconds = Math.max(maxSeconds, await measureSeconds(firstDelivery));
    await channel.close();
  }
  return { waitMs: 1000 * maxSeconds };
}

/** How late short delays end at p99, beside many that are far off. */
async function measureDelayLateness(broker: BrokerProcess, pending: number): Promise<Measurements> {
  const channel = await broker.openConfirmChannel();
  await channel.assertExchange('later', 'x-delayed-message', { arguments: { 'x-delayed-type': 'fanout' } });
  await channel.assertQueue('due');
  await channel.bindQueue('due', 'later', '');
  const publish = (body: Buffer, delayMs: number) =>
    channel.publish('later', '', body, { persistent: true, headers: { 'x-delay': delayMs } });
  const body = Buffer.alloc(BODY_BYTES);
  for (let sent = 1; sent <= pending; sent++) {
    publish(body, Math.ceil(HOUR_MS + Math.random() * MAX_PENDING_DELAY_MS));
    if (sent % MAX_UNCONFIRMED === 0 || sent === pending) await channel.waitForConfirms();
  }

  const lateness: number[] = [];
  await channel.consume('due', (message) => lateness.push(getPreciseTime() - Number(message!.content)), {
    noAck: true,
  });
  for (let probe = 0; probe < PROBES; probe++) {
    const delayMs = Math.ceil(Math.random() * MAX_PROBE_DELAY_MS);
    publish(Buffer.from(`${getPreciseTime() + delayMs}`), delayMs);
    await sleep(PROBE_GAP_MS);
  }
  await waitUntil(() => lateness.length === PROBES);
  return { megabytes: getPeakMegabytes(broker), lateMs: lateness.sort((a, b) => a - b)[Math.floor(0.99 * PROBES)] };
}

export const FEATURE_CASES: Record<string, Case> = {
  seek: { size: 10_000_000, unit: 'messages', measure: withNewBroker(seekByTime) },
  delays: { size: 10_000_000, unit: 'messages', measure: withNewBroker(measureDelayLateness) },
};
