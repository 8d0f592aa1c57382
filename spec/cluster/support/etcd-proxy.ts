import { once } from 'node:events';
import { connect, createServer, type Socket } from 'node:net';
import type { Etcd } from '../../support/etcd.ts';
import { findFreePort } from '../../support/temp-files.ts';

/** A TCP fault-injection proxy between one node and etcd. */
export class EtcdProxy {
  url = '';
  /** The first matching request is dropped, and partitions the proxy. */
  disconnectIf: ((request: string) => boolean) | undefined;
  /** Matching requests are not forwarded to etcd, and get no response. */
  dropRequestIf: ((request: string) => boolean) | undefined;
  private isPartitioned = false;
  private readonly sockets = new Set<Socket>();
  private readonly watches = new Set<Socket>();

  static async start(etcd: Etcd) {
    const proxy = new EtcdProxy();
    const port = await findFreePort();
    const server = createServer({ noDelay: true }, (client) => proxy.relay(client, Number(new URL(etcd.url).port)));
    await once(server.listen(port, '127.0.0.1').unref(), 'listening');
    proxy.url = `http://127.0.0.1:${port}`;
    return proxy;
  }

  partition() {
    this.isPartitioned = true;
    for (const socket of this.sockets) socket.destroy();
  }

  /** The open watches stay connected, but deliver no more events. */
  stallWatches() {
    for (const target of this.watches) target.unpipe();
  }

  heal() {
    this.isPartitioned = false;
    this.disconnectIf = this.dropRequestIf = undefined;
  }

  private relay(client: Socket, port: number) {
    if (this.isPartitioned) return void client.destroy();
    const target = connect({ port, host: '127.0.0.1', noDelay: true });
    client.on('data', (bytes) => {
      if (this.disconnectIf?.(bytes.toString())) this.partition();
      else if (!this.dropRequestIf?.(bytes.toString())) target.write(bytes);
    });
    client.on('data', (bytes) => bytes.includes('/v3/watch') && this.watches.add(target));
    target.pipe(client);
    for (const socket of [client, target]) {
      this.sockets.add(socket);
      socket.on('error', () => {}).on('close', () => [client, target].forEach((endpoint) => endpoint.destroy()));
    }
  }
}
