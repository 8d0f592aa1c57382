import type { ChannelModel } from 'amqplib';
import type { ClusterQueue } from '../../../../lib/cluster/queues/cluster-queue.ts';
import { resolveConfig } from '../../../../lib/config/index.ts';
import { createLogger } from '../../../../lib/support/logger.ts';
import type { SimulatedStorage } from '../../../storage/support/simulated-storage.ts';
import { createSeededRandom } from '../../../support/random.ts';
import { VirtualClock } from '../virtual-clock.ts';
import { SimulatedEtcd } from './etcd.ts';
import type * as HostProgram from './host-program.ts';
import { Network } from './network.ts';
import type * as NodeProgram from './node-program.ts';
import { compileProgram, Sandbox } from './sandbox.ts';

const TIMEOUT_MS = 120_000;
const AMQP_PORT = 5672;
/** A transaction of more messages is applied in parts. */
export const MAX_PART_MESSAGE_COUNT = 6;

const hostProgram = await compileProgram('host-program.ts');
const nodeProgram = await compileProgram('node-program.ts', { MAX_PART_MESSAGE_COUNT });

type SimulatedNode = {
  process: Sandbox;
  storage: SimulatedStorage;
  /** Set from the end of its start to the beginning of its stop. */
  running?: Awaited<ReturnType<typeof NodeProgram.startNode>>;
};

/** Complete nodes and real AMQP clients over a simulated network, etcd and disks. The seed determines the run. */
export class SimulatedCluster {
  readonly names: string[];
  readonly clock: VirtualClock;
  readonly network: Network;
  readonly etcd: SimulatedEtcd;
  readonly clientProcess: Sandbox;
  readonly nodes = new Map<string, SimulatedNode>();
  readonly logLines: string[] = [];
  private readonly host: typeof HostProgram;
  private readonly diskStallEnds = new Map<string, number>();
  private failure: Error | undefined;

  private constructor(seed: number, size: number) {
    this.names = Array.from({ length: size }, (_, index) => `n${index}`);
    this.clock = new VirtualClock(createSeededRandom(seed));
    this.network = new Network(this.clock);
    this.etcd = new SimulatedEtcd(this.network);
    this.clientProcess = new Sandbox(this.clock, 'client');
    const connect = ({ host, port }, onConnect: () => void) =>
      this.network.connect(this.clientProcess, host, port).on('connect', onConnect);
    this.host = this.clientProcess.load(hostProgram, { net: { connect } });
  }

  static async start(seed: number, size = 3) {
    const cluster = new SimulatedCluster(seed, size);
    for (const name of cluster.names) cluster.startNode(name);
    await cluster.waitUntilHealthy();
    return cluster;
  }

  /** Does nothing if the node's process is alive. */
  startNode(name: string) {
    const previous = this.nodes.get(name);
    if (previous?.process.isAlive) return;
    const { network, etcd } = this;
    const process = new Sandbox(this.clock, name);
    const node: SimulatedNode = {
      process,
      storage: previous?.storage ?? new this.host.SimulatedStorage(this.clock.random),
    };
    const http = { request: (url: URL, options) => etcd.createRequest(process, url, options) };
    const options = { node: name, host: name, amqpPort: AMQP_PORT, etcd: ['http://etcd:2379'], dataDir: 'simulated' };
    const fail = (error: unknown) => (this.failure ??= new Error(`${name} failed`, { cause: error }));
    this.nodes.set(name, node);
    process
      .load<typeof NodeProgram>(nodeProgram, { http })
      .startNode({
        config: resolveConfig({
          ...options,
          clusterSecret: 'the secret of a simulation',
          clusterTls: false,
          pollMicroseconds: 0,
        }),
        log: createLogger('info', { write: (line) => this.recordLogLine(name, line) }),
        disk: this.addLatency(node.storage.disk, process),
        catalog: this.addLatency(node.storage.catalog, process),
        listen: (port, accept) => network.listen(process, port, accept),
        connect: (host, port) => network.connect(process, host, port),
        fail,
      })
      .then((running) => (node.running = running), fail);
  }

  /** Simulates a power failure, so the node's disk loses unflushed writes. */
  killNode(name: string) {
    const node = this.nodes.get(name)!;
    if (!node.process.isAlive) return;
    node.process.isAlive = false;
    node.running = undefined;
    node.storage = node.storage.simulatePowerLoss();
    this.network.resetConnections(node.process);
  }

  stallDisk(name: string, durationMs: number) {
    this.diskStallEnds.set(name, this.clock.now + durationMs);
  }

  /** Stops the node gracefully, as SIGTERM does. */
  stopNode(name: string) {
    const node = this.nodes.get(name)!;
    this.runOnNode(name, ({ stop }) => {
      node.running = undefined;
      void stop().then(() => this.killNode(name));
    });
  }

  /** Does nothing unless the node is running by then. */
  runOnNode(name: string, task: (running: NonNullable<SimulatedNode['running']>) => void) {
    const node = this.nodes.get(name)!;
    node.process.schedule(0, () => node.running && task(node.running));
  }

  /** The node's view of every queue, internal ones included. */
  getQueues(name: string) {
    const queues = this.nodes.get(name)!.running?.broker.getStorageQueues() ?? [];
    return Array.from(queues, ({ engine }) => engine as ClusterQueue);
  }

  getQueue(name: string, queueName: string) {
    return this.getQueues(name).find(({ queue }) => queue.name === queueName)!;
  }

  async transferLeadership(queueName: string, successor: string) {
    const { leader } = this.getQueue(successor, queueName).assignment;
    this.runOnNode(leader, () => this.getQueue(leader, queueName).replicaController!.transferLeadership(successor));
    const isKnownOn = (name: string) => this.getQueue(name, queueName).assignment.leader === successor;
    await this.waitUntil(`${successor} leads ${queueName}`, () => this.names.every(isKnownOn));
    await this.waitUntilHealthy();
  }

  async connect(name: string): Promise<ChannelModel> {
    const connection = await this.host.connect(`amqp://${name}:${AMQP_PORT}?heartbeat=0`);
    return connection.on('error', () => {});
  }

  async runFor(durationMs: number) {
    await this.clock.runUntil(() => this.failure !== undefined, durationMs);
    if (this.failure) throw this.failure;
  }

  /** Checks `isDone` every 10 ms of simulated time. */
  async waitUntil(description: string, isDone: () => boolean, timeoutMs = TIMEOUT_MS) {
    const deadline = this.clock.now + timeoutMs;
    while (!isDone()) {
      if (this.clock.now > deadline) throw new Error(`timeout after ${timeoutMs} ms: expected that ${description}`);
      await this.runFor(10);
    }
  }

  /** Runs the simulation until `operation` has settled. */
  async waitFor<Result>(description: string, operation: Promise<Result>, timeoutMs?: number) {
    let isSettled = false;
    void Promise.allSettled([operation]).then(() => (isSettled = true));
    await this.waitUntil(description, () => isSettled, timeoutMs);
    return operation;
  }

  waitUntilHealthy() {
    const isHealthy = (name: string) =>
      this.nodes.get(name)!.running && this.getQueues(name).every(({ health }) => health === 'healthy');
    return this.waitUntil('all nodes run and all queues are healthy', () => this.names.every(isHealthy));
  }

  private recordLogLine(name: string, line: string) {
    const { level, time: _time, ...fields } = JSON.parse(line);
    const entry = `${Math.round(this.clock.now)} ${name} ${JSON.stringify(fields)}`;
    this.logLines.push(entry);
    if (level === 'error' || level === 'fatal') this.failure ??= new Error(`logged an error: ${entry}`);
  }

  /** Every asynchronous method of `device`, and of the files that it opens, completes as an event of `process`. */
  private addLatency<Device extends object>(device: Device, process: Sandbox): Device {
    const delayResult = async (pending: Promise<unknown>) => {
      await Promise.allSettled([pending]);
      const stallMs = (this.diskStallEnds.get(process.host) ?? 0) - this.clock.now;
      await process.sleep(Math.max(stallMs, this.network.getLatency()));
      const result = await pending;
      return result instanceof Object && 'sync' in result ? this.addLatency(result, process) : result;
    };
    const wrapMethod =
      (method) =>
      (...args) => {
        const result = method(...args);
        return result instanceof Promise ? delayResult(result) : result;
      };
    const entries = Object.entries(device).map(([key, value]) => [
      key,
      typeof value === 'function' ? wrapMethod(value) : value,
    ]);
    return Object.fromEntries(entries);
  }
}
