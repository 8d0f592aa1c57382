import type { GatherList } from '../../storage/io/gather-list.ts';
import type { RecordRef } from '../../storage/record.ts';
import type { Substream, SubstreamHandler } from './link.ts';
import type { Peers } from './peers.ts';

type Handlers<Out, Response> = {
  /** Called with a message on a substream that another node opened. */
  onMessage(message: Out, records: RecordRef[], substream: Substream<Response>): void;
  /** Called with a message from `node` on the substream that this node opened. */
  onResponse(node: string, message: Response): void;
};

/** One substream to each other node, for all messages of a service. Messages to a node without a link are dropped. */
export class ServiceSubstreams<Out, Response> {
  private readonly substreams = new Map<string, Substream<Out>>();
  private readonly peers: Peers;
  private readonly service: string;
  private readonly handlers: Handlers<Out, Response>;

  constructor(peers: Peers, service: string, handlers: Handlers<Out, Response>) {
    this.peers = peers;
    this.service = service;
    this.handlers = handlers;
    peers.serve<unknown, Out, Response>(service, (substream) => ({
      receive: (message, records) => handlers.onMessage(message, records, substream),
      onClose: () => {},
    }));
  }

  send(node: string, message: Out, records?: GatherList): void {
    const substream = this.substreams.get(node) ?? this.open(node);
    if (substream) substream.send(message, records);
    else records?.release();
  }

  private open(node: string): Substream<Out> | undefined {
    const { peers, service, handlers, substreams } = this;
    const handler: SubstreamHandler<Response> = {
      receive: (message: Response) => handlers.onResponse(node, message),
      onClose: () => substreams.delete(node),
    };
    const substream = peers.getLink(node)?.open<Response, Out>({ service }, handler);
    if (substream) substreams.set(node, substream);
    return substream;
  }
}
