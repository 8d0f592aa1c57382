import { createHash, createHmac, randomBytes, scrypt, timingSafeEqual } from 'node:crypto';
import { FairQueue } from './fair-queue.ts';

/** `hashing_algorithm` and `password_hash` of a definitions file. The hash is base64, salt first. */
export type Credential = { algorithm: string; hash: string };

const SCRYPT = 'leveret_password_hashing_scrypt';
const SCRYPT_COST = { N: 2 ** 15, r: 8, p: 1, maxmem: 64 * 1024 * 1024 };
const SCRYPT_SALT_BYTES = 16;
const SCRYPT_KEY_BYTES = 32;
const RABBITMQ_SALT_BYTES = 4;
const RABBITMQ_DIGESTS = new Map([
  ['rabbit_password_hashing_sha256', 'sha256'],
  ['rabbit_password_hashing_sha512', 'sha512'],
  ['rabbit_password_hashing_md5', 'md5'],
]);
const PUBLIC_PASSWORD = 'guest';
const MAX_CACHED_PASSWORDS = 100_000;
/** More than can be hashed within the default handshake timeout. */
const MAX_PENDING_CHECKS = 256;

export const PASSWORD_ALGORITHMS: readonly string[] = [SCRYPT, ...RABBITMQ_DIGESTS.keys()];

/** One scrypt call at a time leaves the rest of libuv's thread pool to the journal. */
const scryptQueue = new FairQueue();
const fingerprintKey = randomBytes(32);
/** By hash, the fingerprint of the password that is known to match it. Never stored. */
const verifiedPasswordCache = new Map<string, Buffer>();
type PendingCheck = PromiseWithResolvers<boolean> & { password: string };
/** By hash and source, then by fingerprint, oldest first: the checks that wait for scrypt. */
const pendingChecks = new Map<string, Map<string, PendingCheck>>();

function computeFingerprint(password: string): Buffer {
  return createHmac('sha256', fingerprintKey).update(password).digest();
}

function areEqual(a: Buffer, b: Buffer): boolean {
  return a.length === b.length && timingSafeEqual(a, b);
}

function cachePassword(hash: string, password: string): void {
  if (verifiedPasswordCache.size >= MAX_CACHED_PASSWORDS) verifiedPasswordCache.clear();
  verifiedPasswordCache.set(hash, computeFingerprint(password));
}

/** Returns undefined until the correct password is cached. After that no attempt needs scrypt. */
function checkCache(hash: string, password: string): boolean | undefined {
  const cachedFingerprint = verifiedPasswordCache.get(hash);
  return cachedFingerprint && areEqual(cachedFingerprint, computeFingerprint(password));
}

function deriveKey(password: string, salt: Buffer): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    scrypt(password, salt, SCRYPT_KEY_BYTES, SCRYPT_COST, (error, key) => (error ? reject(error) : resolve(key)));
  });
}

async function verifyWithScrypt(hash: string, password: string): Promise<boolean> {
  const stored = Buffer.from(hash, 'base64');
  const key = await deriveKey(password, stored.subarray(0, SCRYPT_SALT_BYTES));
  const isValid = areEqual(key, stored.subarray(SCRYPT_SALT_BYTES));
  if (isValid) cachePassword(hash, password);
  return isValid;
}

/**
 * Runs the checks of one source, with one job in `scryptQueue` at a time. It alternates between the oldest and the
 * newest, so that neither earlier nor later wrong passwords starve the correct one.
 */
async function runChecks(hash: string, key: string, checks: Map<string, PendingCheck>): Promise<void> {
  for (let count = 0; checks.size > 0; count++) {
    await scryptQueue.run(hash, async () => {
      const [fingerprint, { password, resolve, reject }] = [...checks].at(count % 2 === 0 ? 0 : -1)!;
      await Promise.resolve(checkCache(hash, password) ?? verifyWithScrypt(hash, password)).then(resolve, reject);
      checks.delete(fingerprint);
    });
  }
  pendingChecks.delete(key);
}

function enqueueVerification(hash: string, password: string, source: string): Promise<boolean> {
  const key = `${hash} ${source}`;
  const isRunning = pendingChecks.has(key);
  const checks = pendingChecks.getOrInsert(key, new Map());
  const fingerprint = computeFingerprint(password).toString('base64');
  const { promise } = checks.getOrInsertComputed(fingerprint, () => ({ ...Promise.withResolvers(), password }));
  if (checks.size > MAX_PENDING_CHECKS) {
    // The middle one would run last.
    const [evictedFingerprint, { resolve }] = [...checks][MAX_PENDING_CHECKS / 2];
    checks.delete(evictedFingerprint);
    resolve(false);
  }
  if (!isRunning) void runChecks(hash, key, checks);
  return promise;
}

function verifyRabbitMqHash({ algorithm, hash }: Credential, password: string): boolean {
  const digest = RABBITMQ_DIGESTS.get(algorithm);
  if (digest === undefined) return false;
  const stored = Buffer.from(hash, 'base64');
  const salted = createHash(digest).update(stored.subarray(0, RABBITMQ_SALT_BYTES));
  return areEqual(salted.update(password).digest(), stored.subarray(RABBITMQ_SALT_BYTES));
}

/** The default password is public. It uses RabbitMQ's hash, so that guest can log in to RabbitMQ after an export. */
function hashPublicPassword(): Credential {
  const salt = randomBytes(RABBITMQ_SALT_BYTES);
  const digest = createHash('sha256').update(salt).update(PUBLIC_PASSWORD).digest();
  return { algorithm: 'rabbit_password_hashing_sha256', hash: Buffer.concat([salt, digest]).toString('base64') };
}

/** Whether `hash` has the length that `algorithm` produces. No password matches any other. */
export function isVerifiable({ algorithm, hash }: Credential): boolean {
  const hashBytes = Buffer.byteLength(hash, 'base64');
  const digest = RABBITMQ_DIGESTS.get(algorithm);
  if (digest !== undefined) return hashBytes === RABBITMQ_SALT_BYTES + createHash(digest).digest().length;
  return algorithm === SCRYPT && hashBytes === SCRYPT_SALT_BYTES + SCRYPT_KEY_BYTES;
}

export async function hashPassword(password: string): Promise<Credential> {
  if (password === PUBLIC_PASSWORD) return hashPublicPassword();
  const salt = randomBytes(SCRYPT_SALT_BYTES);
  const key = await scryptQueue.run('new passwords', () => deriveKey(password, salt));
  const hash = Buffer.concat([salt, key]).toString('base64');
  cachePassword(hash, password);
  return { algorithm: SCRYPT, hash };
}

/** `source` is the client's address: a flood of attempts delays only the logins from that address. */
export async function verifyPassword(credential: Credential, password: string, source = ''): Promise<boolean> {
  // Hashing encodes every lone surrogate as U+FFFD, so different passwords would match.
  if (!password.isWellFormed()) return false;
  if (credential.algorithm !== SCRYPT) return verifyRabbitMqHash(credential, password);
  return checkCache(credential.hash, password) ?? enqueueVerification(credential.hash, password, source);
}
