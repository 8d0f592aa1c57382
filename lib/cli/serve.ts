import type { Command } from 'commander';
import { toKebabCase, KEYS, getSetting } from '../config/settings.ts';
import type { Flags } from '../config/sources.ts';
import { getErrorMessage } from '../support/errors.ts';
import { makeTerminalNonBlocking } from '../support/log-output.ts';
import { createLogger } from '../support/logger.ts';
import { StartupError } from '../support/startup-error.ts';
import { createSettingOption } from './setting-option.ts';
import { tuneForLoading, tuneForServing } from '../runtime/v8-tuning.ts';

/** A repeated signal is ignored, since `npm start` passes on the one that the terminal sent. */
function waitForStopSignal(): Promise<undefined> {
  return new Promise((resolve) => {
    for (const signal of ['SIGTERM', 'SIGINT']) process.on(signal, () => resolve(undefined));
  });
}

async function serve(flags: Flags): Promise<void> {
  const stopped = waitForStopSignal();
  let reload = () => {};
  process.on('SIGHUP', () => reload());

  makeTerminalNonBlocking();
  tuneForLoading();
  const options = await (await import('../config/sources.ts')).loadOptions(flags, process.env);
  const { startBroker } = await import('../index.ts');
  tuneForServing();
  const startAbort = new AbortController();
  void stopped.then(() => startAbort.abort());
  const broker = await startBroker(options, startAbort.signal).catch((error: unknown) => {
    if (!startAbort.signal.aborted) throw error;
  });
  if (!broker) return;
  const log = createLogger(options.logLevel ?? 'info');
  reload = () => {
    try {
      broker.reloadCertificates();
      log.info('reloaded the certificates');
    } catch (error) {
      log.error(`kept the old certificates: ${getErrorMessage(error)}`);
    }
  };

  const failure = await Promise.race([stopped, broker.failed]);
  if (failure) {
    const cause = failure instanceof StartupError ? failure.message : 'storage failed';
    log.fatal({ err: failure }, `stopping: ${cause}; all that was confirmed is on disk`);
    process.exit(1);
  }
  await broker.close();
}

export function registerServe(program: Command): void {
  const command = program
    .command('serve')
    .description('run the broker')
    .option('--config <path>', 'a TOML file of these options')
    .addHelpText(
      'after',
      '\nEach option is also a variable: --amqp-port is LEVERET_AMQP_PORT.\nAdd _FILE to read a variable from a file: LEVERET_DEFAULT_PASSWORD_FILE.',
    )
    .action(serve);
  for (const key of KEYS) {
    command.addOption(createSettingOption(key, getSetting(key)));
    if (getSetting(key).default === true)
      command.option(`--no-${toKebabCase(key)}`, `the same as --${toKebabCase(key)}=false`);
  }
}
