import { createGatherList } from '../transport/frames.ts';
import type { Substream, SubstreamHandler } from '../transport/link.ts';
import type { Peers } from '../transport/peers.ts';
import type { ClusterQueueManager } from '../queues/cluster-queue-manager.ts';
import type { VersionedAssignment } from '../replication/assignment.ts';
import { type ForwardRequest, type SessionOpenRequest, QUEUE_SERVICE, type ForwardResponse } from './messages.ts';
import { ForwardingSession } from './forwarding-session.ts';

function rejectSession(substream: Substream<ForwardResponse>, current?: VersionedAssignment): undefined {
  substream.send({ type: 'refusal', current });
  substream.close();
}

function acceptSession(
  queueManager: ClusterQueueManager,
  substream: Substream<ForwardResponse>,
  openRequest: SessionOpenRequest,
): ForwardingSession | undefined {
  const { id, assignment, revision, origin } = openRequest;
  queueManager.context.assignments.applyUpdate(id, { assignment, revision });
  const queue = queueManager.queues.get(id);
  const leader = queue?.replicaController?.leader;
  if (!leader || leader.hasEnded || queue.assignment.epoch !== assignment.epoch) {
    return rejectSession(substream, queue?.current);
  }
  // A node that changes its route has two sessions until the old link times out. Only the newer may take effect.
  const previous = leader.forwardingSessions.values().find((session) => session.origin.run === origin.run);
  if (previous && previous.origin.session > origin.session) return rejectSession(substream, queue.current);
  previous?.close();
  const session = new ForwardingSession(leader, substream, queue.queue.vhost.broker, origin);
  leader.forwardingSessions.add(session);
  return session;
}

/** Relays one session's frames to the leader and back. The session's own flow control bounds the buffering here. */
function relaySession(
  peers: Peers,
  downstream: Substream<ForwardResponse>,
  openRequest: SessionOpenRequest,
): SubstreamHandler<ForwardRequest> | undefined {
  const upstream = peers.getLink(openRequest.assignment.leader)?.open<ForwardResponse, ForwardRequest>(
    { ...openRequest, isRelayed: false },
    {
      receive: (message, records) => downstream.send(message, createGatherList(records)),
      onClose: (isUnprocessed) => (isUnprocessed ? rejectSession(downstream) : downstream.close()),
    },
  );
  if (!upstream) return rejectSession(downstream);
  return {
    receive: (message, records) => upstream.send(message, createGatherList(records)),
    onClose: () => upstream.close(),
  };
}

/** Serves the forwarding sessions that other nodes open: as the queue's leader, or as a relay to it. */
export function serveForwarding(queueManager: ClusterQueueManager): void {
  const { peers } = queueManager.context;
  peers.serve(QUEUE_SERVICE, (substream: Substream<ForwardResponse>, openRequest: SessionOpenRequest) =>
    openRequest.isRelayed
      ? relaySession(peers, substream, openRequest)
      : acceptSession(queueManager, substream, openRequest),
  );
}
