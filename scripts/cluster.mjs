// Runs etcd and three nodes on loopback, with data that is removed at the end.
// Usage: npm run cluster [-- FIRST_AMQP_PORT]
import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';

const RESTART_SECONDS = 10;

const firstPort = Number(process.argv[2] ?? 5672);
if (!Number.isInteger(firstPort) || firstPort < 1024 || firstPort > 45_000) {
  console.error('The first AMQP port must be a whole number from 1024 to 45000.');
  process.exit(1);
}

const directory = mkdtempSync(join(tmpdir(), 'leveret-cluster-'));
const [etcdUrl, etcdPeerUrl] = [10, 11].map((offset) => `http://127.0.0.1:${firstPort + 20_000 + offset}`);
const env = { ...process.env, LEVERET_CLUSTER_SECRET: randomUUID() };
const children = new Set();
let isStopping = false;

async function stop(code, errorMessage) {
  if (isStopping) return;
  isStopping = true;
  if (errorMessage) console.error(errorMessage);
  await Promise.all([...children].map((child) => child.kill('SIGKILL') && once(child, 'exit')));
  rmSync(directory, { recursive: true, force: true });
  process.exit(code);
}

/** Resolves when the program has ended. */
function runProcess(command, args, onLine) {
  const child = spawn(command, args, { env, stdio: ['ignore', 'pipe', 'pipe'] });
  children.add(child);
  for (const input of [child.stdout, child.stderr])
    createInterface({ input }).on('line', (line) => onLine(line, child));
  return once(child, 'close').finally(() => children.delete(child));
}

async function runEtcd() {
  let lastLine = '';
  const args = [
    `--data-dir=${join(directory, 'etcd')}`,
    `--listen-client-urls=${etcdUrl}`,
    `--advertise-client-urls=${etcdUrl}`,
    `--listen-peer-urls=${etcdPeerUrl}`,
    `--initial-advertise-peer-urls=${etcdPeerUrl}`,
    `--initial-cluster=default=${etcdPeerUrl}`,
  ];
  await runProcess('etcd', args, (line) => (lastLine = line)).then(
    () => stop(1, `etcd has stopped: ${lastLine}`),
    () => stop(1, 'Install etcd first. On Debian: sudo apt-get install etcd-server'),
  );
}

async function runNode(name, port) {
  const args = [
    'bin/leveret.js',
    'serve',
    `--node=${name}`,
    `--etcd=${etcdUrl}`,
    `--data-dir=${join(directory, name)}`,
    `--amqp-port=${port}`,
    `--http-port=${port + 10_000}`,
    `--cluster-port=${port + 20_000}`,
  ];
  while (!isStopping) {
    let wasReady = false;
    await runProcess(process.execPath, args, (line, { pid }) => {
      const { msg = line, peer, queue } = line.startsWith('{') ? JSON.parse(line) : {};
      wasReady ||= msg === 'ready';
      const endpoints = `at amqp://127.0.0.1:${port} and http://127.0.0.1:${port + 10_000}, process ${pid}`;
      const detail = msg === 'ready' ? endpoints : (peer ?? queue);
      console.log(`${name}: ${msg}${detail ? ` (${detail})` : ''}`);
    });
    if (!wasReady) await stop(1, `${name} could not start.`);
    if (!isStopping) console.log(`${name} has stopped, and starts again in ${RESTART_SECONDS} seconds.`);
    await sleep(RESTART_SECONDS * 1000);
  }
}

for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => void stop(0));
console.log('Log in as guest, password guest. Kill a node to see another take over. Ctrl-C stops them all.');
await Promise.all([runEtcd(), ...[0, 1, 2].map((index) => runNode(`n${index + 1}`, firstPort + index))]);
