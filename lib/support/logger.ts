import pino from 'pino';
import { getLogOutput } from './log-output.ts';

export type Logger = pino.Logger;

export const LOG_LEVELS = ['silent', 'fatal', 'error', 'warn', 'info', 'debug', 'trace'] as const;
export type LogLevel = (typeof LOG_LEVELS)[number];

const SECRET_FIELD = /password|secret|credential|authorization|cookie/i;
const URL_PASSWORD = /(:\/\/[^\s/:@"]*):[^\s/"]*@/g;
const REDACTED = '[hidden]';

/** Works on the finished line, so it also covers secrets inside errors and nested objects. */
function redactSecrets(line: string): string {
  if (!SECRET_FIELD.test(line) && !line.includes('@')) return line;
  const entry: unknown = JSON.parse(line, (key, value: unknown) => {
    if (SECRET_FIELD.test(key)) return REDACTED;
    return typeof value === 'string' ? value.replace(URL_PASSWORD, `$1:${REDACTED}@`) : value;
  });
  return `${JSON.stringify(entry)}\n`;
}

/** Writes one JSON object a line. */
export function createLogger(level: LogLevel, destination: pino.DestinationStream = getLogOutput()): Logger {
  return pino(
    {
      level,
      base: undefined,
      timestamp: pino.stdTimeFunctions.isoTime,
      formatters: { level: (label) => ({ level: label }) },
      hooks: { streamWrite: redactSecrets },
    },
    destination,
  );
}
