import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { Writable } from 'node:stream';

/** Reads one line from standard input, and does not echo it on a terminal. */
export async function readNewPassword(): Promise<string> {
  const terminal = process.stdin.isTTY;
  const nullOutput = new Writable({ write: (_chunk, _encoding, onWritten) => onWritten() });
  const lines = createInterface({ input: process.stdin, output: nullOutput, terminal });
  if (terminal) process.stderr.write('New password: ');
  const [line = ''] = (await Promise.race([once(lines, 'line'), once(lines, 'close')])) as [string?];
  lines.close();
  if (terminal) process.stderr.write('\n');
  // A byte-order mark or a wrong encoding would set a password that cannot be typed.
  const password = line.replace(/^\uFEFF/, '');
  if (password.includes('\uFFFD') || password.includes('\0')) throw new Error('the password is not UTF-8 text');
  if (!password) throw new Error('no password was given on standard input');
  return password;
}
