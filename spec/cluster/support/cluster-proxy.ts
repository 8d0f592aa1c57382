import { once } from 'node:events';
import { connect, createServer, type Server, type Socket } from 'node:net';
import type { ProcessOptions } from '../../support/broker-process.ts';
import { type Cluster, CLUSTER_SECRET, withCluster } from '../../support/cluster.ts';
import { findFreePort } from '../../support/temp-files.ts';

const FRAME_HEADER_BYTES = 12;

/** One direction of a link. While it delays substream frames, heartbeats still pass, so the link stays up. */
class ProxyDirection {
  private readonly target: Socket;
  private partialFrame = Buffer.alloc(0);
  private delayedFrames: Buffer[] | undefined;

  constructor(target: Socket) {
    this.target = target;
  }

  write(bytes: Buffer) {
    let rest = Buffer.concat([this.partialFrame, bytes]);
    while (rest.length >= FRAME_HEADER_BYTES) {
      const length = FRAME_HEADER_BYTES + rest.readUInt32LE(4) + rest.readUInt32LE(8);
      if (rest.length < length) break;
      const frame = rest.subarray(0, length);
      if (this.delayedFrames && frame.readUInt32LE(0) !== 0) this.delayedFrames.push(frame);
      else this.target.write(frame);
      rest = rest.subarray(length);
    }
    this.partialFrame = rest;
  }

  hasDelayedFrame(substring: string) {
    return this.delayedFrames?.some((frame) => frame.includes(substring)) ?? false;
  }

  delay() {
    const delayedFrames: Buffer[] = (this.delayedFrames = []);
    return () => {
      this.delayedFrames = undefined;
      this.target.write(Buffer.concat(delayedFrames));
    };
  }
}

/** A TCP fault-injection proxy before each node's cluster port, which can partition pairs of nodes. */
export class ClusterProxy {
  private readonly servers: Server[] = [];
  private readonly sockets = new Set<Socket>();
  private readonly directions = new Map<string, ProxyDirection>();
  private readonly partitions = new Set<string>();

  /** Like `withCluster`, with a `ClusterProxy` between the nodes. */
  static async withCluster(use: (cluster: Cluster, clusterProxy: ClusterProxy) => Promise<unknown>, size = 3) {
    const clusterProxy = new ClusterProxy();
    const options = new Map<string, ProcessOptions>();
    for (let index = 0; index < size; index++) options.set(`n${index}`, await clusterProxy.addNode(`n${index}`));
    const getNodeOptions = (name: string) => options.get(name)!;
    await withCluster((cluster) => use(cluster, clusterProxy), { size, getNodeOptions }).finally(() =>
      clusterProxy.close(),
    );
  }

  partition(one: string, other: string) {
    this.partitions.add(`${one} ${other}`).add(`${other} ${one}`);
  }

  /** Delays what `from` sends on the link that it dialled to `to`, until the returned function is called. */
  delay(from: string, to: string) {
    return this.directions.get(`${from} ${to}`)!.delay();
  }

  /** Whether `delay(from, to)` has buffered a frame that contains `substring`. */
  hasDelayedFrame(from: string, to: string, substring: string) {
    return this.directions.get(`${from} ${to}`)!.hasDelayedFrame(substring);
  }

  heal() {
    this.partitions.clear();
  }

  private close() {
    for (const server of this.servers) server.close();
    for (const socket of this.sockets) socket.destroy();
  }

  /** Returns the options that put node `name` behind the proxy, which parses frames and so disables TLS. */
  async addNode(name: string) {
    const [clusterPort, port] = [await findFreePort(), await findFreePort()];
    const server = createServer({ noDelay: true }, (caller) => this.relay(caller, name, clusterPort));
    await once(server.listen(port, '127.0.0.1'), 'listening');
    this.servers.push(server);
    const env = { LEVERET_CLUSTER_SECRET: CLUSTER_SECRET, LEVERET_CLUSTER_TLS: 'false' };
    return { clusterPort, advertise: `127.0.0.1:${port}`, env };
  }

  private relay(caller: Socket, callee: string, port: number) {
    const target = connect({ port, host: '127.0.0.1', noDelay: true });
    const direction = new ProxyDirection(target);
    let name: string | undefined;
    let isPartitioned = false;
    caller.once('data', (hello) => {
      name = /"node":"(\w+)"/.exec(hello.toString('latin1'))?.[1];
      this.directions.set(`${name} ${callee}`, direction);
    });
    for (const [from, to] of [
      [caller, target],
      [target, caller],
    ]) {
      this.sockets.add(from);
      const output = to === target ? direction : to;
      from.on('data', (bytes) => (isPartitioned ||= this.partitions.has(`${name} ${callee}`)) || output.write(bytes));
      from.on('error', () => {}).on('close', () => isPartitioned || to.destroy());
    }
  }
}
