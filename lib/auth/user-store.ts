import { compilePattern, escapeRegex, type Pattern } from '../support/pattern.ts';
import { LoginThrottle } from './login-throttle.ts';
import type { Credential } from './passwords.ts';

export type UserDefinition = {
  kind: 'user';
  name: string;
  /** Without one, the user can log in by certificate only. */
  credential: Credential | null;
  tags: string[];
  /** Absent when the user has no limit. */
  limits?: Partial<Record<'max-connections' | 'max-channels', number>>;
};

export type PermissionType = 'configure' | 'write' | 'read';
export type PermissionDefinition = { kind: 'permission'; vhost: string; user: string } & Record<PermissionType, string>;
export type TopicPermissionDefinition = {
  kind: 'topic-permission';
  vhost: string;
  user: string;
  exchange: string;
  write: string;
  read: string;
};
export type Permission = PermissionDefinition | TopicPermissionDefinition;

const MAX_CACHED_RESULTS = 1000;

class Rule {
  private readonly pattern: Pattern | undefined;
  private readonly cachedResults = new Map<string, boolean>();

  /** An empty pattern grants nothing. */
  constructor(source: string) {
    this.pattern = source === '' ? undefined : compilePattern(source);
  }

  allows(name: string): boolean {
    let isAllowed = this.cachedResults.get(name);
    if (isAllowed === undefined) {
      if (this.cachedResults.size >= MAX_CACHED_RESULTS) this.cachedResults.clear();
      this.cachedResults.set(name, (isAllowed = this.pattern?.test(name) ?? false));
    }
    return isAllowed;
  }
}

type CompiledPermission = { definition: Permission; rules: Partial<Record<PermissionType, Rule>> };

const createPermissionKey = (user: string, vhost: string, exchange?: string): string =>
  JSON.stringify([user, vhost, exchange]);
const getPermissionKey = (permission: Permission): string =>
  createPermissionKey(permission.user, permission.vhost, 'exchange' in permission ? permission.exchange : undefined);

/** The users and their permissions. */
export class UserStore {
  readonly users = new Map<string, UserDefinition>();
  /** One for each protocol, so that an application with a stale password cannot make the HTTP API return 429. */
  readonly loginThrottles = { amqp: new LoginThrottle(), http: new LoginThrottle() };
  /** Incremented on every change, to invalidate cached authorization results. */
  version = 0;
  private readonly compiledPermissions = new Map<string, CompiledPermission>();

  put(definition: UserDefinition | Permission): void {
    this.version++;
    if (definition.kind === 'user') this.users.set(definition.name, definition);
    else this.compiledPermissions.set(getPermissionKey(definition), { definition, rules: {} });
  }

  remove(definition: UserDefinition | Permission): void {
    this.version++;
    if (definition.kind === 'user') this.users.delete(definition.name);
    else this.compiledPermissions.delete(getPermissionKey(definition));
  }

  *listPermissions(): Iterable<Permission> {
    for (const { definition } of this.compiledPermissions.values()) yield definition;
  }

  getPermission(user: string, vhost: string): PermissionDefinition | undefined {
    return this.compiledPermissions.get(createPermissionKey(user, vhost))?.definition as
      | PermissionDefinition
      | undefined;
  }

  getTopicPermission(user: string, vhost: string, exchange: string): TopicPermissionDefinition | undefined {
    return this.compiledPermissions.get(createPermissionKey(user, vhost, exchange))?.definition as
      | TopicPermissionDefinition
      | undefined;
  }

  allows(user: string, vhost: string, permissionType: PermissionType, resource: string): boolean {
    const permission = this.compiledPermissions.get(createPermissionKey(user, vhost));
    return (
      permission?.definition.kind === 'permission' &&
      (permission.rules[permissionType] ??= new Rule(permission.definition[permissionType])).allows(resource)
    );
  }

  /** Every routing key is allowed until the user has a topic permission for that exchange. */
  allowsTopic(
    user: string,
    vhost: string,
    exchange: string,
    permissionType: 'write' | 'read',
    routingKey: string,
  ): boolean {
    const permission = this.compiledPermissions.get(createPermissionKey(user, vhost, exchange));
    if (!permission) return true;
    permission.rules[permissionType] ??= new Rule(
      permission.definition[permissionType].replace(/\{(username|vhost)\}/g, (_all, name) =>
        escapeRegex(name === 'vhost' ? vhost : user),
      ),
    );
    return permission.rules[permissionType].allows(routingKey);
  }
}
