import { type IncomingMessage, type ServerResponse, STATUS_CODES } from 'node:http';
import { createRequire } from 'node:module';
import type { Duplex } from 'node:stream';
import { getRequestListener } from '@hono/node-server';
import { getTcpSocket } from '../net/tls.ts';
import { createApp } from './app.ts';
import { type ApiError, toApiError, createNotFoundError } from './http/api-error.ts';
import { LiveFeed } from './live-feed.ts';
import type { Management } from './management.ts';
import { Authenticator } from './security/authenticator.ts';
import { ClusterSessions } from './security/cluster-sessions.ts';
import { checkOrigin } from './security/origin-check.ts';

// An import would have Node scan the package's files for their exports, which takes 6 MB.
const { createWebSocketStream, WebSocketServer } = createRequire(import.meta.url)('ws') as typeof import('ws');

export type Handlers = {
  handleRequest(request: IncomingMessage, response: ServerResponse): Promise<void>;
  handleUpgrade(request: IncomingMessage, socket: Duplex, head: Buffer): Promise<void>;
  close(): void;
};

const MAX_FEED_REQUEST_BYTES = 16 * 1024;
/** A WebSocket message is buffered in full before any of it is read, even before the login. */
const MAX_AMQP_CHUNK_BYTES = 17 * 1024 * 1024;

function rejectUpgrade(socket: Duplex, { status, body }: ApiError): void {
  const text = JSON.stringify(body);
  const headers = `Connection: close\r\nContent-Type: application/json\r\nContent-Length: ${Buffer.byteLength(text)}`;
  socket.end(`HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\n${headers}\r\n\r\n${text}`, () => socket.destroy());
}

export async function createHandlers(management: Management): Promise<Handlers> {
  const authenticator = new Authenticator(
    management.broker,
    new ClusterSessions(management, await management.loadSessions()),
    management.config.trustedProxies,
  );
  const app = createApp(management, authenticator);
  const feed = new LiveFeed((target, login) => app.fetch(new Request(`http://feed${target}`), { target, login }));
  const feedSockets = new WebSocketServer({ noServer: true, maxPayload: MAX_FEED_REQUEST_BYTES });
  const amqpSockets = new WebSocketServer({
    noServer: true,
    clientTracking: false,
    maxPayload: MAX_AMQP_CHUNK_BYTES,
    handleProtocols: (offered) => offered.has('amqp') && 'amqp',
  });

  async function handleUpgrade(request: IncomingMessage, socket: Duplex, head: Buffer): Promise<void> {
    checkOrigin(request, management.config.allowedOrigins);
    const [path] = request.url!.split('?');
    if (path === '/api/live') {
      const login = await authenticator.authenticate(request);
      feedSockets.handleUpgrade(request, socket, head, (webSocket) => feed.attach(webSocket, login));
    } else if (path === '/ws' || path === '/ws/amqp') {
      if (!management.connectionBudget.transferToAmqp(getTcpSocket(request.socket))) return;
      const { address, isLocal } = authenticator.getClient(request);
      const peer = { host: address, port: request.socket.remotePort ?? 0 };
      amqpSockets.handleUpgrade(request, socket, head, (webSocket) => {
        management.acceptAmqp(createWebSocketStream(webSocket), request.socket, { peer, isLoopback: isLocal });
      });
    } else {
      throw createNotFoundError();
    }
  }

  return {
    handleRequest: getRequestListener(
      (request, { incoming }) => app.fetch(request, { target: incoming.url, incoming }),
      // A broker that is embedded in a program must not replace that program's Request and Response.
      { overrideGlobalObjects: false },
    ),
    handleUpgrade: (request, socket, head) =>
      handleUpgrade(request, socket, head).catch((error: unknown) => {
        const apiError = toApiError(error);
        if (!apiError) throw error;
        rejectUpgrade(socket, apiError);
      }),
    close() {
      feedSockets.close();
      amqpSockets.close();
      for (const socket of feedSockets.clients) socket.terminate();
    },
  };
}
