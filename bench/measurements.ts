import { fork } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import type { BrokerProcess } from '../spec/support/broker-process.ts';

export async function measureSeconds(work: () => Promise<unknown>): Promise<number> {
  const start = performance.now();
  await work();
  return (performance.now() - start) / 1000;
}

function readStatusMegabytes({ pid }: BrokerProcess, field: string): number {
  const [, kilobytes] = new RegExp(`${field}:\\s+(\\d+)`).exec(readFileSync(`/proc/${pid}/status`, 'utf8'))!;
  return Number(kilobytes) / 1024;
}

export const getResidentMegabytes = (broker: BrokerProcess): number => readStatusMegabytes(broker, 'VmRSS');
export const getPeakMegabytes = (broker: BrokerProcess): number => readStatusMegabytes(broker, 'VmHWM');

export const countDescriptors = ({ pid }: BrokerProcess): number => readdirSync(`/proc/${pid}/fd`).length;

export function getDiskBytes({ dataDir }: BrokerProcess): number {
  return readdirSync(dataDir, { recursive: true, encoding: 'utf8' })
    .map((name) => statSync(join(dataDir, name), { throwIfNoEntry: false })?.size ?? 0)
    .reduce((sum, bytes) => sum + bytes, 0);
}

/** How long a job takes, and the longest that another client waits meanwhile on any of the nodes. */
export async function measureWithProbe(
  nodes: BrokerProcess | BrokerProcess[],
  job: () => Promise<unknown>,
): Promise<{ seconds: number; waitMs: number }> {
  const probes = [nodes].flat().map(({ url }) => fork(new URL('latency-probe.ts', import.meta.url), [url]));
  const receiveFromAll = () => Promise.all(probes.map(async (probe) => (await once(probe, 'message'))[0]));
  try {
    await receiveFromAll();
    const seconds = await measureSeconds(job);
    for (const probe of probes) probe.send('report');
    return { seconds, waitMs: Math.max(...(await receiveFromAll())) };
  } finally {
    for (const probe of probes) probe.kill();
  }
}
