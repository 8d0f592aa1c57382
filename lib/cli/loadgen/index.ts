import type { Command } from 'commander';
import { createSettingOption } from '../setting-option.ts';
import { WORKLOAD_SETTINGS } from './workload.ts';

const LOCAL_BROKER = ['amqp://127.0.0.1'];

export function withComparisonOptions(command: Command): Command {
  return command
    .option('--only <names>', 'just these workloads, separated by commas')
    .option('--runs <n>', 'the table shows the median of this many', '3')
    .option('--warmup <time>', 'time before each measurement', '2s')
    .option('--duration <time>', 'time measured', '5s');
}

export function addLoadCommands(program: Command): void {
  const perfCommand = program
    .command('perf')
    .description('put load on any AMQP 0-9-1 broker, and show rates and latency')
    .argument('[url...]', 'connections use these round-robin', LOCAL_BROKER)
    .option('--json', 'print only the result, as JSON')
    .action(async (urls, flags) => (await import('./perf.ts')).runPerfCommand(urls, flags));
  for (const [key, setting] of Object.entries(WORKLOAD_SETTINGS)) {
    perfCommand.addOption(createSettingOption(key, setting));
  }

  withComparisonOptions(program.command('bench'))
    .description('run the standard workloads on each broker, and print a Markdown table')
    .argument('[broker...]', 'a URL, or NAME=URL[,URL…]', LOCAL_BROKER)
    .option('--patterns', 'run the other set: odd sizes, slow consumers, RPC, churn and so on')
    .action(async (targets, flags) => (await import('./bench.ts')).runBenchCommand(targets, flags));
}
