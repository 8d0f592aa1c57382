import type { IncomingMessage } from 'node:http';
import { parse as parseCookies, serialize as serializeCookie } from 'hono/utils/cookie';
import { AddressRanges } from '../../net/address-ranges.ts';
import type { LoginThrottle } from '../../auth/login-throttle.ts';
import { LOOPBACK_USER } from '../../auth/loopback.ts';
import { verifyPassword } from '../../auth/passwords.ts';
import type { Broker } from '../../broker/broker.ts';
import { decodeLossless } from '../../message/lossless-text.ts';
import type { LoginBody } from '../api-types.ts';
import { ApiError } from '../http/api-error.ts';
import { Principal } from './principal.ts';
import { type HttpClient, identifyClient } from './client-address.ts';
import type { ClusterSessions } from './cluster-sessions.ts';
import { SESSION_LIFETIME_MS } from './sessions.ts';

const createUnauthenticatedError = (reason: string, headers?: Record<string, string>) =>
  new ApiError(401, 'not_authenticated', reason, headers);

/** A verified login. It is valid until the password changes, the user is deleted or the session ends. */
export class HttpLogin {
  readonly user: string;
  readonly passwordHash: string;
  private readonly broker: Broker;
  private readonly isOpen: () => Promise<boolean>;

  constructor(broker: Broker, user: string, passwordHash: string, isOpen = () => Promise.resolve(true)) {
    this.broker = broker;
    this.user = user;
    this.passwordHash = passwordHash;
    this.isOpen = isOpen;
  }

  async isValid(): Promise<boolean> {
    return (await this.isOpen()) && this.hasSamePassword;
  }

  private get hasSamePassword(): boolean {
    return this.broker.userStore.users.get(this.user)?.credential?.hash === this.passwordHash;
  }

  /** Returns the user's current principal. Throws unless they may use the API. */
  getPrincipal(): Principal {
    if (!this.hasSamePassword) throw createUnauthenticatedError('the login has ended');
    const caller = new Principal(this.broker, this.broker.userStore.users.get(this.user)!);
    caller.requireRole('management');
    return caller;
  }
}

/** Browsers share cookies between the ports of a host, and each port may be another broker. */
const getCookieName = ({ socket }: IncomingMessage): string => `leveret_session_${socket.localPort}`;

function getSessionToken(request: IncomingMessage): string {
  const name = getCookieName(request);
  return parseCookies(request.headers.cookie ?? '', name)[name] ?? '';
}

function createSessionCookie(request: IncomingMessage, token: string, lifetimeMs: number): string {
  const secure = 'encrypted' in request.socket || request.headers.origin?.startsWith('https:') === true;
  const options = { path: '/', httpOnly: true, sameSite: 'Strict', secure, maxAge: lifetimeMs / 1000 } as const;
  return serializeCookie(getCookieName(request), token, options);
}

function parseBasicCredentials({ headers }: IncomingMessage): LoginBody | undefined {
  const encoded = /^Basic +(\S+)$/i.exec(headers.authorization ?? '')?.[1];
  if (encoded === undefined) return undefined;
  const [username, ...rest] = decodeLossless(Buffer.from(encoded, 'base64')).split(':');
  return { username, password: rest.join(':') };
}

/** Some clients send their password only when challenged. The console asks not to be, or the browser would prompt. */
function createChallengeHeaders({ headers }: IncomingMessage): Record<string, string> {
  return 'x-requested-with' in headers ? {} : { 'www-authenticate': 'Basic realm="Leveret", charset="UTF-8"' };
}

const isLoginAllowed = (client: HttpClient, user: string): boolean => user !== LOOPBACK_USER || client.isLocal;

/** Authenticates a request by Basic auth or by the console's cookie. */
export class Authenticator {
  private readonly broker: Broker;
  private readonly sessions: ClusterSessions;
  private readonly throttle: LoginThrottle;
  private readonly trustedProxies: AddressRanges;

  constructor(broker: Broker, sessions: ClusterSessions, trustedProxies?: readonly string[]) {
    this.broker = broker;
    this.sessions = sessions;
    this.throttle = broker.userStore.loginThrottles.http;
    this.trustedProxies = new AddressRanges(trustedProxies);
  }

  getClient(request: IncomingMessage): HttpClient {
    return identifyClient(request, this.trustedProxies);
  }

  /** Throws unless it is a user who may use the API. */
  async authenticate(request: IncomingMessage): Promise<HttpLogin> {
    const credentials = parseBasicCredentials(request);
    const login = await (credentials ? this.verifyCredentials(request, credentials) : this.resumeSession(request));
    login.getPrincipal();
    return login;
  }

  /** Returns the caller, and the `Set-Cookie` header of their new session. */
  async logIn(request: IncomingMessage, credentials: LoginBody): Promise<{ caller: Principal; cookie: string }> {
    const login = await this.verifyCredentials(request, credentials);
    const caller = login.getPrincipal();
    const token = this.sessions.open(login.user, login.passwordHash);
    // The store reports its own failure.
    this.sessions.close(getSessionToken(request)).catch(() => {});
    return { caller, cookie: createSessionCookie(request, token, SESSION_LIFETIME_MS) };
  }

  /** Returns the `Set-Cookie` header that removes the cookie. */
  async logOut(request: IncomingMessage): Promise<string> {
    const cookie = createSessionCookie(request, '', 0);
    if (await this.sessions.close(getSessionToken(request))) return cookie;
    const reason = 'the session may be stored on a node that is down, and would be valid again when that node restarts';
    throw new ApiError(503, 'service_unavailable', reason, { 'set-cookie': cookie });
  }

  private async resumeSession(request: IncomingMessage): Promise<HttpLogin> {
    const token = getSessionToken(request);
    const session = await this.sessions.find(token);
    if (!session || !isLoginAllowed(this.getClient(request), session.user))
      throw createUnauthenticatedError('log in first', createChallengeHeaders(request));
    return new HttpLogin(
      this.broker,
      session.user,
      session.passwordHash,
      async () => !!(await this.sessions.find(token)),
    );
  }

  private async verifyCredentials(request: IncomingMessage, { username, password }: LoginBody): Promise<HttpLogin> {
    const client = this.getClient(request);
    if (!isLoginAllowed(client, username)) {
      throw createUnauthenticatedError(
        `user '${username}' can log in only from the broker's own machine, by HTTP/1.1 and with no proxy between`,
      );
    }
    const { address } = client;
    this.throwIfThrottled(address, username);
    const credential = this.broker.userStore.users.get(username)?.credential;
    const isValid = !!credential && (await verifyPassword(credential, password, address));
    // Checked again, or concurrent attempts would all bypass the throttle.
    this.throwIfThrottled(address, username);
    if (isValid) return new HttpLogin(this.broker, username, credential.hash);
    this.throttle.recordFailure(address, username, performance.now());
    this.broker.log.warn({ address, user: credential ? username : undefined }, 'rejected an HTTP login');
    throw createUnauthenticatedError('the user name or the password is wrong', createChallengeHeaders(request));
  }

  private throwIfThrottled(address: string, user: string): void {
    const seconds = Math.ceil(this.throttle.getWaitMs(address, user, performance.now()) / 1000);
    if (seconds === 0) return;
    const reason = `too many failed logins: try again in ${seconds} s`;
    throw new ApiError(429, 'too_many_requests', reason, { 'retry-after': String(seconds) });
  }
}
