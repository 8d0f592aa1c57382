import type { DirectReplies, RemoteReplies } from '../broker/direct-replies.ts';
import { ConfirmTracker, type PublishTarget } from '../broker/confirm-tracker.ts';
import { createGatherList } from './transport/frames.ts';
import type { Peers } from './transport/peers.ts';
import { defineRpc, ignoreUnreachable } from './transport/rpc.ts';
import { ServiceSubstreams } from './transport/service-substreams.ts';

type Address = [vhost: string, address: string];

/** Forwards direct replies to the node of the requester. Like all direct replies, they are delivered at most once. */
export function createRemoteReplies(peers: Peers, replies: DirectReplies): RemoteReplies {
  const substreams = new ServiceSubstreams<Address, never>(peers, 'replies', {
    onMessage: (address, [message]) => replies.findTarget(...address)?.publish(message, new ConfirmTracker(false)),
    onResponse: () => {},
  });
  const callRequesterExists = defineRpc(
    peers,
    'requester',
    (address: Address) => replies.findTarget(...address) !== undefined,
  );
  return {
    findTarget: (node, vhost, address): PublishTarget | undefined =>
      peers.getLink(node) && {
        publish(message, tracker) {
          const link = peers.getLink(node);
          substreams.send(node, [vhost, address], createGatherList([message]));
          if (link?.isFull) tracker.applyBackpressure(link.drained.wait());
        },
      },
    exists: async (node, vhost, address) =>
      (await callRequesterExists(node, [vhost, address]).catch(ignoreUnreachable)) ?? false,
  };
}
