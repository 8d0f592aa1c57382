import { Command } from 'commander';
import { getErrorMessage } from '../support/errors.ts';
import { LEVERET_VERSION } from '../support/version.ts';
import { registerServe } from './serve.ts';

/** Imported on demand, so that the broker's own process carries none of them. */
async function registerOtherCommands(program: Command): Promise<void> {
  const { addOperatorCommands } = await import('./commands/index.ts');
  const { addLoadCommands } = await import('./loadgen/index.ts');
  addOperatorCommands(program);
  addLoadCommands(program);
}

function collapseToOneLine(text: string): string {
  return `${text.trim().replace(/\s*\n\s*/g, ' ')}\n`;
}

export async function main(argv: readonly string[]): Promise<void> {
  const program = new Command('leveret')
    .description('A fast, crash-safe AMQP 0-9-1 broker')
    .version(LEVERET_VERSION)
    .configureOutput({ outputError: (text, write) => write(collapseToOneLine(text)) });
  registerServe(program);
  if (argv[2] !== 'serve') await registerOtherCommands(program);
  try {
    await program.parseAsync(argv);
  } catch (error) {
    program.error(`error: ${getErrorMessage(error)}`);
  }
}
