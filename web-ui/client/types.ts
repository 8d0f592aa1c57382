export type * from '../../lib/management/api-types.ts';
export type * from '../../lib/cluster/admin/status-types.ts';
