/**
 * The metadata key prefix of console sessions, followed by the token's digest. Backups exclude it, since a restore
 * would undo later logouts.
 */
export const SESSION_PREFIX = 'session/';
