// Installs the npm packages if any is missing or outdated, so that `npm start`, `npm test` and an install from
// a git URL all work on a fresh clone, and after a pull.
import { execSync } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';

const readJson = (file) => JSON.parse(readFileSync(file, 'utf8'));
const { dependencies, devDependencies } = readJson('package.json');
const { packages } = readJson('package-lock.json');
const directories = Object.keys({ ...dependencies, ...devDependencies }).map((name) => `node_modules/${name}`);
const matchesLockfile = (directory) =>
  existsSync(directory) && readJson(`${directory}/package.json`).version === packages[directory].version;

if (!directories.every(matchesLockfile)) {
  // The flags undo what an outer `npm install --global` or `npm pack --dry-run` passes down.
  const localFlags = '--global=false --location=project --prefix=. --dry-run=false';
  execSync(`npm ci --include=dev --ignore-scripts --no-audit --no-fund ${localFlags}`, {
    stdio: ['ignore', process.stderr, process.stderr],
  });
}
