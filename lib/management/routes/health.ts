import { createRandomToken } from '../../broker/definitions/names.ts';
import { declareQueue } from '../../broker/definitions/queue-changes.ts';
import { VhostSession } from '../../broker/session.ts';
import type { Vhost } from '../../broker/vhost.ts';
import { getErrorMessage } from '../../support/errors.ts';
import type { AlarmInfo } from '../api-types.ts';
import { type Api, createPathSession } from '../http/api.ts';
import * as is from '../http/schema.ts';
import type { Management } from '../management.ts';
import { publishMessage } from '../messages/publish.ts';
import { getMessages } from '../messages/get-messages.ts';
import { callAllNodes } from '../nodes/rpc.ts';

const PROTOCOL_NAMES = new Map([
  ['amqp091', 'amqp'],
  ['amqps', 'amqp/ssl'],
]);

const DAY_MS = 86_400_000;
const DAYS_PER_UNIT = { days: 1, weeks: 7, months: 365.25 / 12, years: 365.25 };

const checkPeriod = is.createValidator<{ within: number; unit: keyof typeof DAYS_PER_UNIT }>(
  is.object({ within: is.integer(0), unit: is.enumeration(...Object.keys(DAYS_PER_UNIT)) }),
);

/** Returns 200 if `failureReason` is falsy, and otherwise 503 with `details`. */
export function createHealthResponse(failureReason: string | undefined | false, details = {}): Response {
  if (!failureReason) return Response.json({ status: 'ok' });
  return Response.json({ status: 'failed', reason: failureReason, ...details }, { status: 503 });
}

const createAlarmResponse = (alarms: AlarmInfo[]): Response =>
  createHealthResponse(alarms.map(({ node, resource }) => `${resource} alarm on ${node}`).join(', '), { alarms });

/** Publishes and gets a message through a temporary queue. Returns the failure reason, or false. */
async function sendProbe(management: Management, vhost: Vhost): Promise<string | false> {
  const session = new VhostSession(vhost, undefined, `${management.broker.node}/${createRandomToken()}`);
  try {
    const request = { name: '', durable: false, exclusive: true, autoDelete: false, arguments: {} };
    const { name } = await declareQueue(session, request);
    await publishMessage(management, session, '', { routing_key: name, payload: 'probe' });
    const messages = await getMessages(session.getQueue(name), { count: 1, ackmode: 'ack_requeue_false' });
    return messages.length === 0 && 'the test message did not arrive';
  } finally {
    await session.end();
  }
}

export function addHealthRoutes(api: Api, management: Management): void {
  const { broker, listeners } = management;
  const getSummaries = () => callAllNodes(management, 'summary', { vhosts: [] });
  const hasListener = (protocol: string) => listeners.some((listener) => listener.protocol === protocol);

  api.get('/aliveness-test/:vhost', async (context) =>
    createHealthResponse(await sendProbe(management, createPathSession(context).vhost).catch(getErrorMessage)),
  );

  api.get('/health/checks/alarms', async () =>
    createAlarmResponse((await getSummaries()).flatMap(({ alarms }) => alarms)),
  );

  for (const path of ['/health/checks/local-alarms', '/healthchecks/node']) {
    api.get(path, () =>
      createAlarmResponse(management.resources.alarms.map((resource) => ({ node: broker.node, resource }))),
    );
  }

  api.get('/health/checks/certificate-expiration/:within/:unit', (context) => {
    const { within, unit } = checkPeriod(context.req.param());
    const expiryDate = management.certificates.validUntil;
    const expiresWithinPeriod = expiryDate && expiryDate.getTime() - Date.now() < within * DAYS_PER_UNIT[unit] * DAY_MS;
    return createHealthResponse(
      expiresWithinPeriod && `the certificate is valid only until ${expiryDate.toISOString()}`,
    );
  });

  for (const name of ['virtual-hosts', 'is-in-service', 'ready-to-serve-clients']) {
    api.get(`/health/checks/${name}`, () =>
      createHealthResponse(!['amqp', 'amqp/ssl'].some(hasListener) && 'the node is still starting'),
    );
  }

  api.get('/health/checks/port-listener/:port', (context) => {
    const port = context.req.param('port');
    return createHealthResponse(
      !listeners.some((listener) => String(listener.port) === port) && `nothing listens on port ${port}`,
    );
  });

  api.get('/health/checks/protocol-listener/:protocols', (context) => {
    const requestedProtocols = context.req.param('protocols').toLowerCase().split(',');
    const missing = requestedProtocols.filter((name) => !hasListener(PROTOCOL_NAMES.get(name) ?? name));
    return createHealthResponse(missing.length > 0 && `nothing listens for ${missing.join(', ')}`, {
      missing,
      protocols: listeners.map(({ protocol }) => protocol),
    });
  });
}
