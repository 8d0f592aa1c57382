import { AmqpError, type ReplyName } from '../../message/amqp-error.ts';
import { getErrorMessage } from '../../support/errors.ts';
import type { SubstreamHandler } from './link.ts';
import type { Peers } from './peers.ts';

/** A result or an error, as sent between nodes. */
export type RpcResponse = { output?: unknown; error?: { reply: ReplyName; detail: string } };

export async function createRpcResponse(operation: () => unknown): Promise<RpcResponse> {
  try {
    return { output: await operation() };
  } catch (error) {
    const { reply, detail } =
      error instanceof AmqpError ? error : new AmqpError('INTERNAL_ERROR', getErrorMessage(error));
    return { error: { reply, detail } };
  }
}

export function unwrapRpcResponse({ output, error }: RpcResponse): unknown {
  if (error) throw new AmqpError(error.reply, error.detail);
  return output;
}

export class NodeUnreachableError extends AmqpError {
  constructor(node: string) {
    super('RESOURCE_ERROR', `node '${node}' cannot be reached`);
  }
}

export class UnsupportedFeatureError extends AmqpError {
  constructor(node: string, feature: string) {
    super('NOT_IMPLEMENTED', `node '${node}' does not support '${feature}'; upgrade that node first`);
  }
}

/**
 * Calls `node`, which may be this node. Rejects with `NodeUnreachableError` if the link is down or fails before the
 * response, and with `UnsupportedFeatureError` if the node does not have the service.
 */
export type Rpc<Input, Output> = (node: string, input: Input) => Promise<Output>;

/**
 * Registers `handleRequest` for `service`, and returns the client function. Input and output must be serializable as
 * JSON.
 */
export function defineRpc<Input, Output>(
  peers: Peers,
  service: string,
  handleRequest: (input: Input) => Output | Promise<Output>,
): Rpc<Input, Output> {
  peers.serve<{ input: Input }, never, RpcResponse>(service, (substream, { input }) => {
    void createRpcResponse(() => handleRequest(input)).then((result) => {
      substream.send(result);
      substream.close();
    });
    return undefined;
  });
  return async (node, input) => {
    if (node === peers.self.node) return handleRequest(input);
    const result = await new Promise<RpcResponse | undefined>((receive, reject) => {
      const onUnsupported = (): void => reject(new UnsupportedFeatureError(node, service));
      const handler: SubstreamHandler<RpcResponse> = { receive, onClose: () => receive(undefined), onUnsupported };
      const substream = peers.getLink(node)?.open({ service, input }, handler);
      if (!substream) receive(undefined);
    });
    if (!result) throw new NodeUnreachableError(node);
    return unwrapRpcResponse(result) as Output;
  };
}

/** A `catch` handler for calls in which an unreachable node can be ignored. */
export function ignoreUnreachable(error: unknown): undefined {
  if (!(error instanceof NodeUnreachableError)) throw error;
}
