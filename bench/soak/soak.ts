import { setTimeout as sleep } from 'node:timers/promises';
import type { BrokerProcess } from '../../spec/support/broker-process.ts';
import { type Case, type Measurements, withNewBroker } from '../cases.ts';
import { countDescriptors, getDiskBytes, getPeakMegabytes, getResidentMegabytes } from '../measurements.ts';
import type { Iteration } from './workload.ts';
import { CHURN } from './churn.ts';
import { DeliveryTracker } from './delivery-tracker.ts';
import { TRAFFIC } from './traffic.ts';

const TRAFFIC_GAP_MS = 100;
const CHURN_GAP_MS = 200;
const SAMPLE_GAP_MS = 1000;
const QUARTERS = 4;

const GAUGES: Record<string, (broker: BrokerProcess) => number> = {
  'Resident, MB': getResidentMegabytes,
  Descriptors: countDescriptors,
  'Disk, MB': (broker) => getDiskBytes(broker) / 2 ** 20,
};

/** Missed iterations are not caught up, so a stall causes no burst. */
async function repeat(work: Iteration, gapMs: number, endMs: number): Promise<void> {
  for (let round = 0; performance.now() < endMs; round++) await Promise.all([work(round), sleep(gapMs)]);
}

/** Memory and disk rise and fall with collections and checkpoints, so one reading would say little. */
function formatSummary(readings: number[]): string {
  const mean = readings.reduce((sum, reading) => sum + reading) / readings.length;
  return `${mean.toFixed(0)} (${Math.min(...readings).toFixed(0)} to ${Math.max(...readings).toFixed(0)})`;
}

async function printQuarters(broker: BrokerProcess, tracker: DeliveryTracker, quarterMs: number): Promise<void> {
  for (let quarter = 1; quarter <= QUARTERS; quarter++) {
    const sentBefore = tracker.sent;
    const series = Object.entries(GAUGES).map(([title, read]) => ({ title, read, readings: [] as number[] }));
    const sample = async (): Promise<void> => series.forEach(({ read, readings }) => readings.push(read(broker)));
    await repeat(sample, SAMPLE_GAP_MS, performance.now() + quarterMs);
    const summaries = series.map(({ title, readings }) => `${title}: ${formatSummary(readings)}`);
    console.log([`  Quarter ${quarter}`, `Messages: ${tracker.sent - sentBefore}`, ...summaries].join('   '));
  }
}

async function runSoak(broker: BrokerProcess, minutes: number): Promise<Measurements> {
  const tracker = new DeliveryTracker();
  const traffic = await Promise.all(Object.values(TRAFFIC).map((setUp) => setUp(broker, tracker)));
  const churn = await Promise.all(Object.values(CHURN).map((setUp) => setUp(broker, tracker)));
  const durationMs = minutes * 60_000;
  const endMs = performance.now() + durationMs;
  await Promise.all([
    ...traffic.map((work) => repeat(work, TRAFFIC_GAP_MS, endMs)),
    ...churn.map((work) => repeat(work, CHURN_GAP_MS, endMs)),
    printQuarters(broker, tracker, durationMs / QUARTERS),
  ]);
  await tracker.waitUntilAllDelivered();
  return { megabytes: getPeakMegabytes(broker) };
}

export const SOAK: Case = { size: 20, unit: 'minutes', measure: withNewBroker(runSoak) };
