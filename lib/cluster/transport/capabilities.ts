/**
 * The optional features of the link protocol that this version implements. A change that an older node would
 * mishandle by ignoring it gets a new name here, and is used only once `requireCapability` passes.
 * Names are stored in etcd and sent between nodes, so they never change.
 */
export const CAPABILITIES = ['cluster-backup', 'replica-moves'] as const;

export type Capability = (typeof CAPABILITIES)[number];
