import { iterateBatches } from '../../runtime/time-slicing.ts';

const ITEMS_PER_CHUNK = 500;

export async function* generateJsonArrayChunks<Item>(
  items: readonly Item[],
  serialize: (item: Item) => unknown,
): AsyncGenerator<string> {
  let separator = '';
  yield '[';
  for await (const batch of iterateBatches(items, ITEMS_PER_CHUNK)) {
    yield separator + JSON.stringify(batch.map(serialize)).slice(1, -1);
    separator = ',';
  }
  yield ']';
}

/** Applies backpressure: each chunk is generated only after the client has read the previous one. */
export function createStreamResponse(chunks: AsyncIterator<string>, contentType: string): Response {
  const body = new ReadableStream<Uint8Array>({
    async pull(controller) {
      const chunk = await chunks.next();
      if (chunk.done) controller.close();
      else controller.enqueue(Buffer.from(chunk.value));
    },
  });
  return new Response(body, { headers: { 'content-type': contentType } });
}

export const createJsonStreamResponse = (chunks: AsyncIterator<string>): Response =>
  createStreamResponse(chunks, 'application/json');

export function createJsonArrayResponse<Item>(items: readonly Item[], serialize: (item: Item) => unknown): Response {
  if (items.length > ITEMS_PER_CHUNK) return createJsonStreamResponse(generateJsonArrayChunks(items, serialize));
  return Response.json(items.map(serialize));
}
