import { RawClient } from '../../conformance/harness/raw-client.ts';

/** A socket to the broker on which a spec sends single frames. Nothing has been sent yet. */
export const createRawClient = (broker: { url: string }) => new RawClient(new URL(broker.url));
