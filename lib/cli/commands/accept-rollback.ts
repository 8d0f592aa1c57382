import type { Command } from 'commander';
import { registerDirectoryCommand } from './data-directory.ts';

const HELP = `
Stop all nodes, run this on each directory, and start them again.
Users, permissions and all other definitions return to their state in etcd's snapshot.
Messages that the snapshot does not account for are kept: see 'leveret quarantine'.
To keep the latest definitions instead, see 'leveret cluster detach'.`;

export function addAcceptRollback(cluster: Command): void {
  const command = cluster
    .command('accept-rollback')
    .description('let a stopped node start on an etcd that was restored from an older snapshot')
    .addHelpText('after', HELP);
  registerDirectoryCommand(command, async (dataDir) => {
    const { withDataDirectory } = await import('../../storage/verify.ts');
    const { acceptRollback, readMembership } = await import('../../cluster/membership/membership.ts');
    await withDataDirectory(dataDir, false, async (store) => {
      const membership = await readMembership(store);
      if (!membership) throw new Error(`${dataDir} belongs to no cluster; check --data-dir`);
      await acceptRollback(store, membership);
    });
    return `${dataDir} will follow the restored etcd. Review the users and permissions, and 'leveret quarantine'.`;
  });
}
