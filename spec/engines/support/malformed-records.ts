import { createMessage } from '../../../lib/message/message.ts';
import { openDataDirectory } from '../../../lib/storage/data-directory.ts';

/** Properties with one header, `h`, whose field type `?` does not exist. */
const MALFORMED_PROPERTIES = Buffer.from([0x20, 0, 0, 0, 0, 3, 1, ...Buffer.from('h?')]);

function throwError(error: unknown): never {
  throw error;
}

/** Appends a record with a valid checksum and malformed properties to each of the named logs of a stopped broker. */
export async function appendMalformedRecords(dataDir: string, logNamesByQueue: Record<string, string>) {
  const store = await openDataDirectory(dataDir, {
    onFailure: throwError,
    onCorruption: throwError,
    onResourceExhaustion: throwError,
  });
  for (const [queueName, logName] of Object.entries(logNamesByQueue)) {
    const queue = store.queues.values().find(({ id, label }) => label?.name === queueName && !id.includes('/'))!;
    const message = createMessage(store.arena, {
      exchange: '',
      routingKey: queueName,
      properties: MALFORMED_PROPERTIES,
      body: Buffer.from('malformed'),
      time: 0,
    });
    queue.getOrCreateLog(logName).append(message, true);
    message.slab.release();
  }
  await store.close();
}
