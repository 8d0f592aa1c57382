import type { Command } from 'commander';
import { addPermissions, addUsers, addVhosts } from './access.ts';
import { addCluster } from './cluster.ts';
import { addBackup, addRepair } from './data-directory.ts';
import { addDefinitions } from './definitions.ts';
import { addGroups } from './groups.ts';
import { addPeek, addPublish, addRedrive } from './messages.ts';
import { addPolicies } from './policies.ts';
import { addQuarantine } from './quarantine.ts';
import { addQueues } from './queues.ts';
import { addBindings, addExchanges } from './routing.ts';
import { addStatus } from './status.ts';

/** In the order of `--help`. */
const COMMANDS = [
  addStatus,
  addQueues,
  addGroups,
  addExchanges,
  addBindings,
  addUsers,
  addPermissions,
  addVhosts,
  addPolicies,
  addPublish,
  addPeek,
  addRedrive,
  addDefinitions,
  addBackup,
  addRepair,
  addCluster,
  addQuarantine,
];

/** Adds the commands that operate a broker, through its HTTP API or on a stopped node's data directory. */
export function addOperatorCommands(program: Command): void {
  for (const add of COMMANDS) add(program);
}
