import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { createTempDirectory } from './temp-files.ts';

const NEW_KEY = ['-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-256', '-nodes', '-days', '2'];

function createCertificate(commonName: string, extraArguments: string[]) {
  const directory = createTempDirectory();
  const [certFile, keyFile] = [join(directory, 'cert.pem'), join(directory, 'key.pem')];
  const output = ['-subj', `/CN=${commonName}`, '-out', certFile, '-keyout', keyFile];
  execFileSync('openssl', ['req', '-x509', ...NEW_KEY, ...output, ...extraArguments], {
    stdio: 'pipe',
  });
  return { certFile, keyFile, cert: readFileSync(certFile), key: readFileSync(keyFile) };
}

/** A throwaway certificate authority. What it issues is valid for localhost and 127.0.0.1. */
export function createCertificateAuthority() {
  const authority = createCertificate('authority', []);
  const signed = ['-CA', authority.certFile, '-CAkey', authority.keyFile];
  const names = ['-addext', 'subjectAltName=DNS:localhost,IP:127.0.0.1'];
  return {
    ...authority,
    issue: (name: string, days = 2) => createCertificate(name, [...signed, ...names, '-days', `${days}`]),
  };
}
