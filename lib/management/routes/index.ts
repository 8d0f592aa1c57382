import type { Api } from '../http/api.ts';
import type { Management } from '../management.ts';
import { addBackupRoutes } from './backup.ts';
import { addBindingRoutes } from './bindings.ts';
import { addClientRoutes } from './clients.ts';
import { addClusterRoutes } from './cluster.ts';
import { addDefinitionRoutes } from './definitions.ts';
import { addExchangeRoutes } from './exchanges.ts';
import { addGroupRoutes } from './groups.ts';
import { addHealthRoutes } from './health.ts';
import { addDeferredMessageRoutes } from './deferred-messages.ts';
import { addJobRoutes } from './jobs.ts';
import { addMessageRoutes } from './messages.ts';
import { addOverviewRoutes } from './overview.ts';
import { addParameterRoutes } from './parameters.ts';
import { addPermissionRoutes } from './permissions.ts';
import { addPolicyRoutes } from './policies.ts';
import { addQuarantineRoutes } from './quarantine.ts';
import { addQueueRoutes } from './queues.ts';
import { addRouteTestRoutes } from './route-test.ts';
import { addTopologyRoutes } from './topology.ts';
import { addUserRoutes } from './users.ts';
import { addVhostRoutes } from './vhosts.ts';

/** One for each resource. */
export const ROUTES: ((api: Api, management: Management) => void)[] = [
  addOverviewRoutes,
  addHealthRoutes,
  addVhostRoutes,
  addUserRoutes,
  addPermissionRoutes,
  addPolicyRoutes,
  addParameterRoutes,
  addExchangeRoutes,
  addQueueRoutes,
  addBindingRoutes,
  addMessageRoutes,
  addDeferredMessageRoutes,
  addGroupRoutes,
  addJobRoutes,
  addRouteTestRoutes,
  addTopologyRoutes,
  addClientRoutes,
  addDefinitionRoutes,
  addBackupRoutes,
  addClusterRoutes,
  addQuarantineRoutes,
];
