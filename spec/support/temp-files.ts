import { randomInt } from 'node:crypto';
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { mkdtempSync, writeFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

/** A new directory. The runner gives each spec file its own TMPDIR and removes it afterwards. */
export function createTempDirectory() {
  return mkdtempSync(join(tmpdir(), 'leveret-'));
}

/** The path of a new file with these contents. */
export function createTempFile(content: string | Buffer, name = 'file') {
  const path = join(createTempDirectory(), name);
  writeFileSync(path, content);
  return path;
}

/** Below the ephemeral range, so that no outgoing socket takes it while a server restarts. */
export async function findFreePort(): Promise<number> {
  const port = randomInt(27_000, 32_000);
  // Holding the UDP port of the same number keeps every spec process from choosing it again.
  const claim = createSocket('udp4').unref();
  const server = createServer();
  try {
    await once(claim.bind(port, '127.0.0.1'), 'listening');
    await once(server.listen(port, '127.0.0.1'), 'listening');
  } catch {
    return findFreePort();
  }
  await once(server.close(), 'close');
  return port;
}

export async function isPortOpen(port: number) {
  const socket = connect(port, '127.0.0.1');
  try {
    await once(socket, 'connect');
    return true;
  } catch {
    return false;
  } finally {
    socket.destroy();
  }
}
