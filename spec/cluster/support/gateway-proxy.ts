import { once } from 'node:events';
import { createServer, request as sendRequest } from 'node:http';
import { pipeline } from 'node:stream';
import { text } from 'node:stream/consumers';
import type { Etcd } from '../../support/etcd.ts';
import { findFreePort } from '../../support/temp-files.ts';

type GatewayResponse = { status: number; body: string };

/** An HTTP proxy before etcd's gateway that can replace the response to any call but a watch. */
export class GatewayProxy {
  url = '';
  rewriteResponse: ((response: GatewayResponse, path: string) => GatewayResponse) | undefined;

  static async start(etcd: Etcd) {
    const proxy = new GatewayProxy();
    const port = await findFreePort();
    const server = createServer((incoming, outgoing) => {
      const path = incoming.url!;
      const upstream = sendRequest(etcd.url + path, { method: incoming.method }, async (response) => {
        if (path === '/v3/watch') return void pipeline(response, outgoing, () => {});
        const original = { status: response.statusCode!, body: await text(response).catch(() => '') };
        const { status, body } = proxy.rewriteResponse?.(original, path) ?? original;
        outgoing.writeHead(status).end(body);
      });
      incoming.pipe(upstream.on('error', () => outgoing.destroy()));
    });
    await once(server.listen(port, '127.0.0.1').unref(), 'listening');
    proxy.url = `http://127.0.0.1:${port}`;
    return proxy;
  }
}
