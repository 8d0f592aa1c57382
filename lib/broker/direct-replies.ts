import { randomBytes } from 'node:crypto';
import type { PublishTarget } from './confirm-tracker.ts';

export const REPLY_QUEUE = 'amq.rabbitmq.reply-to';

export const isReplyAddress = (name: string): boolean => name.startsWith(`${REPLY_QUEUE}.`);

/** How replies reach a requester who is connected to another node. */
export interface RemoteReplies {
  findTarget(node: string, vhost: string, address: string): PublishTarget | undefined;
  exists(node: string, vhost: string, address: string): Promise<boolean>;
}

/** The addresses of direct reply-to, in RabbitMQ's format: `amq.rabbitmq.reply-to.<node>.<random, in base64>`. */
export class DirectReplies {
  remote: RemoteReplies | undefined = undefined;
  private readonly requesters = new Map<string, { vhost: string; target: PublishTarget }>();
  private readonly node: string;

  constructor(node: string) {
    this.node = node;
  }

  registerRequester(vhost: string, target: PublishTarget): string {
    const address = `${REPLY_QUEUE}.${this.node}.${randomBytes(16).toString('base64')}`;
    this.requesters.set(address, { vhost, target });
    return address;
  }

  unregisterRequester(address: string): void {
    this.requesters.delete(address);
  }

  findTarget(vhost: string, address: string): PublishTarget | undefined {
    const requester = this.requesters.get(address);
    if (requester) return requester.vhost === vhost ? requester.target : undefined;
    const node = parseNodeName(address);
    return node === this.node ? undefined : this.remote?.findTarget(node, vhost, address);
  }

  async exists(vhost: string, address: string): Promise<boolean> {
    const node = parseNodeName(address);
    if (node === this.node) return this.findTarget(vhost, address) !== undefined;
    return (await this.remote?.exists(node, vhost, address)) ?? false;
  }
}

function parseNodeName(address: string): string {
  return address.slice(REPLY_QUEUE.length + 1, address.lastIndexOf('.'));
}
