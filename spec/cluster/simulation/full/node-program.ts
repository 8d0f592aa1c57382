// Runs in a sandbox: a real cluster node with its AMQP server, without the HTTP server and the resource monitor.
import { EventEmitter } from 'node:events';
import type { Duplex } from 'node:stream';
import { AmqpServer } from '../../../../lib/protocols/amqp091/server.ts';
import { VhostSession } from '../../../../lib/broker/session.ts';
import { openClusterNode } from '../../../../lib/cluster/index.ts';
import { plainTransport } from '../../../../lib/cluster/transport/transport.ts';
import type { Config } from '../../../../lib/config/index.ts';
import { JobManager } from '../../../../lib/management/messages/jobs.ts';
import { createStreamSource } from '../../../../lib/net/byte-source.ts';
import type { Catalog } from '../../../../lib/storage/catalog/catalog.ts';
import type { Disk } from '../../../../lib/storage/io/disk.ts';
import { Store } from '../../../../lib/storage/store.ts';
import { ConnectionBudget } from '../../../../lib/net/connection-budget.ts';
import type { Logger } from '../../../../lib/support/logger.ts';

/** Small enough for checkpoints and reads from extents to occur in a short run. */
const STORE_LIMITS = { journalBytes: 64 << 10, journalGrowthBytes: 8 << 10 };

export type NodeEnvironment = {
  config: Config;
  log: Logger;
  disk: Disk;
  catalog: Catalog;
  listen: (port: number, accept: (socket: Duplex) => void) => void;
  connect: (host: string, port: number) => Duplex;
  fail: (error: unknown) => void;
};

function installTransport({ listen, connect }: NodeEnvironment) {
  plainTransport.dial = (host, port) => createStreamSource(connect(host, port));
  plainTransport.createServer = (accept) => {
    const server = Object.assign(new EventEmitter(), {
      listen({ port }) {
        listen(port, (socket) => accept(createStreamSource(socket)));
        queueMicrotask(() => server.emit('listening'));
        return Object.assign(server, { address: () => ({ port }) });
      },
      close: (done: () => void) => done(),
    });
    return server as never;
  };
}

export async function startNode(environment: NodeEnvironment) {
  const { config, log, disk, catalog, listen, fail } = environment;
  const cleanup = new AsyncDisposableStack();
  installTransport(environment);
  const store = await Store.open(disk, catalog, {
    onFailure: fail,
    onCorruption: fail,
    onResourceExhaustion: fail,
    limits: STORE_LIMITS,
  });
  cleanup.defer(() => store.close());
  const firstUser = { name: config.defaultUser, password: config.defaultPassword };
  const { broker, leave } = await openClusterNode({
    config,
    store,
    log,
    onFatalError: fail,
    firstUser,
    defer: (step) => cleanup.defer(step),
  });
  const amqp = new AmqpServer(broker, config, new ConnectionBudget(config, 0, log));
  const endpoint = { host: config.host, port: config.amqpPort };
  const peerInfo = { peer: endpoint, local: endpoint, protocol: 'AMQP 0-9-1', secure: false, isLoopback: true };
  listen(config.amqpPort, (socket) => amqp.accept(socket, peerInfo));
  cleanup.defer(() => {
    broker.stop();
    return amqp.close();
  });
  cleanup.defer(leave);
  return {
    broker,
    stop: () => cleanup.disposeAsync(),
    startMove(source: string, destination: string, total: number) {
      const session = new VhostSession(broker.vhosts.get('/')!);
      new JobManager().start({
        session,
        queue: session.getQueue(source),
        messageAction: { action: 'move', queue: destination },
        total,
      });
    },
  };
}
