import { createPrivateKey, X509Certificate } from 'node:crypto';
import { readOptionFile } from '../support/files.ts';
import { StartupError } from '../support/startup-error.ts';

/** A certificate with its key, and the trusted CA certificates. */
type PemSet = { cert?: string; key?: string; ca?: string };

const CERTIFICATE_START = /(?=-----BEGIN (?:TRUSTED )?CERTIFICATE-----)/;

function readPem<T>(path: string, option: string, expected: string, parse: (pem: string) => T) {
  const pem = readOptionFile(path, option, 'PEM');
  try {
    return { pem, parsed: parse(pem) };
  } catch (cause) {
    throw new StartupError(`${option}: ${path} must hold ${expected} in PEM form`, { cause });
  }
}

/** Validates every certificate, because OpenSSL silently stops at the first invalid one in a bundle. */
function readCertificates(path: string, option: string): { pem: string; first: X509Certificate } {
  const { parsed } = readPem(path, option, 'one or more whole certificates', (pem) => {
    const blocks = pem.split(CERTIFICATE_START).filter((block) => CERTIFICATE_START.test(block));
    if (blocks.length === 0) throw new Error(`${path} has no BEGIN CERTIFICATE block`);
    return { pem: blocks.join('\n'), first: blocks.map((block) => new X509Certificate(block))[0] };
  });
  return parsed;
}

function readIdentity(prefix: string, certPath: string, keyPath: string): PemSet {
  const certificate = readCertificates(certPath, `${prefix}-cert`);
  const key = readPem(keyPath, `${prefix}-key`, 'an unencrypted private key', createPrivateKey);
  if (!certificate.first.checkPrivateKey(key.parsed)) {
    throw new StartupError(`${prefix}-key: ${keyPath} must be the key of the certificate ${certPath}`);
  }
  const identity = { cert: certificate.pem, key: key.pem };
  try {
    // Loaded here so that a broker without TLS does not load the module.
    process.getBuiltinModule('node:tls').createSecureContext(identity);
  } catch (cause) {
    throw new StartupError(`${prefix}-cert: ${certPath} is not usable (${String(cause)})`, { cause });
  }
  return identity;
}

/** Reads and checks the files that the options beginning with `prefix` name. */
export function readPemFiles(prefix: string, { cert, key, ca }: PemSet): PemSet {
  return {
    ...(cert !== undefined && key !== undefined && readIdentity(prefix, cert, key)),
    ca: ca === undefined ? undefined : readCertificates(ca, `${prefix}-ca`).pem,
  };
}
