import type { Command } from 'commander';
import { getSetting } from '../../config/settings.ts';
import type { Flags } from '../../config/sources.ts';
import { BACKUP_ORIGIN_KEY, BACKUP_TYPE, type BackupOrigin } from '../../storage/backup/stream.ts';
import { describeCorruption } from '../../storage/corruption.ts';
import type { IntegrityReport } from '../../storage/verify.ts';
import { formatCount } from '../../support/pluralize.ts';
import { createSettingOption } from '../setting-option.ts';
import { registerApiCommand } from './operator-command.ts';
import { escapeControlCharacters } from './output.ts';

function formatIntegrityReport({ corruption }: Pick<IntegrityReport, 'corruption'>, summary: string): string {
  return [...corruption.map(describeCorruption), summary].map(escapeControlCharacters).join('\n');
}

export function addBackup(program: Command): void {
  registerApiCommand(
    program
      .command('backup')
      .argument('<directory>', 'a new directory; to restore it, serve with a copy of it as --data-dir')
      .description('take a consistent copy of a running node, or of its whole cluster'),
    async (api, _options, directory) => {
      const { saveBackup } = await import('../../storage/backup/save.ts');
      const integrityReport = await saveBackup(directory, api.download('POST', '/backup', BACKUP_TYPE));
      return {
        json: integrityReport,
        text: formatIntegrityReport(
          integrityReport,
          `Wrote ${directory}, which holds ${formatCount(integrityReport.messages, 'message')}.`,
        ),
        failure: integrityReport.corruption.length > 0 ? 'the backup omits the corrupt messages' : undefined,
      };
    },
  );
}

/** Gives `command` the options that name a stopped node's directory, and `run` as its action. */
export function registerDirectoryCommand(command: Command, run: (dataDir: string) => Promise<string>): void {
  command
    .option('--config <path>', "the broker's TOML file")
    .addOption(createSettingOption('dataDir', getSetting('dataDir')))
    .action(async () => {
      const flags = command.opts<Flags>();
      const { loadOptions } = await import('../../config/sources.ts');
      const { resolveConfig } = await import('../../config/index.ts');
      console.log(await run(resolveConfig(await loadOptions(flags, process.env)).dataDir));
    });
}

export function addRepair(program: Command): void {
  const command = program
    .command('repair')
    .description("check a stopped node's data directory, and quarantine corrupt data");
  registerDirectoryCommand(command, async (dataDir) => {
    const { verifyDataDirectory } = await import('../../storage/verify.ts');
    const integrityReport = await verifyDataDirectory(dataDir, true);
    const summary =
      integrityReport.corruption.length > 0
        ? 'Repaired; the corrupt data is quarantined in *.damaged files.'
        : 'No corruption found.';
    return formatIntegrityReport(
      integrityReport,
      `${summary} ${dataDir} holds ${formatCount(integrityReport.messages, 'message')}.`,
    );
  });
}

export function addDetach(cluster: Command): void {
  const command = cluster.command('detach').description("make a stopped node's directory a single node's, permanently");
  registerDirectoryCommand(command, async (dataDir) => {
    const { withDataDirectory } = await import('../../storage/verify.ts');
    const { MEMBERSHIP_KEY } = await import('../../broker/definitions/store.ts');
    const { corruption } = await withDataDirectory(dataDir, false, async (store) => {
      let isMember = false;
      for (const key of [MEMBERSHIP_KEY, BACKUP_ORIGIN_KEY]) {
        await store.readMetadata(key, (_key, value) => (isMember ||= (value as BackupOrigin).cluster !== undefined));
      }
      if (!isMember) throw new Error(`${dataDir} belongs to no cluster; check --data-dir`);
      await store.writeMetadata([
        [MEMBERSHIP_KEY, undefined],
        [BACKUP_ORIGIN_KEY, {} satisfies BackupOrigin],
      ]);
    });
    return formatIntegrityReport(
      { corruption },
      `${dataDir} is now a single node's. Serve it alone, or as the first node of a new cluster.`,
    );
  });
}
