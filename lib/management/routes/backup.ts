import { AmqpError } from '../../message/amqp-error.ts';
import { BACKUP_TYPE, encodeJsonFrame, BackupFrameKind } from '../../storage/backup/stream.ts';
import { getErrorMessage } from '../../support/errors.ts';
import { type Api, requireRole } from '../http/api.ts';
import type { Management } from '../management.ts';

/** No file is deleted during a backup, so a client that has stopped reading must not keep one going. */
const STALL_TIMEOUT_MS = 60_000;

export function addBackupRoutes(api: Api, { broker, cluster }: Management): void {
  // Not a GET, to which the live feed could subscribe.
  api.post('/backup', requireRole('administrator'), async () => {
    const frames = cluster.createBackup(broker);
    // Before the response starts, so that a backup that cannot begin gets an error status.
    const { value: firstFrame } = await frames.next();
    const stallTimer = setTimeout(() => void frames.return(), STALL_TIMEOUT_MS).unref();
    const body = new ReadableStream<Uint8Array>({
      start: (stream) => stream.enqueue(firstFrame!),
      async pull(stream) {
        const { value } = await frames.next().catch((error: unknown) => {
          broker.log.error({ err: error }, 'a backup failed');
          return {
            value: encodeJsonFrame(
              BackupFrameKind.error,
              error instanceof AmqpError ? error.detail : getErrorMessage(error),
            ),
          };
        });
        stallTimer.refresh();
        if (value) stream.enqueue(value);
        else stream.close();
      },
      async cancel() {
        await frames.return();
      },
    });
    return new Response(body, { headers: { 'content-type': BACKUP_TYPE } });
  });
}
