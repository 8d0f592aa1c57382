import { readFileSync } from 'node:fs';

type DiagnosticReport = { userLimits?: { open_files: { soft: number | 'unlimited' } } };

/** Returns the soft RLIMIT_NOFILE, which Node raises to the hard limit at startup, or Infinity if there is none. */
export function readDescriptorLimit(): number {
  // Generating a diagnostic report adds 2 MB to the resident set.
  const limit =
    process.platform === 'linux'
      ? /^Max open files +(\d+)/m.exec(readFileSync('/proc/self/limits', 'utf8'))?.[1]
      : (process.report.getReport() as DiagnosticReport).userLimits?.open_files.soft;
  return Number(limit) || Infinity;
}
