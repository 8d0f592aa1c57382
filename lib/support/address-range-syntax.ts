import { isIP, isIPv6 } from 'node:net';

/** Whether `text` is an IP address or a CIDR range. */
export function isAddressRange(text: string): boolean {
  const [, address = '', prefixLength = '0'] = /^([^/]+)(?:\/(\d{1,3}))?$/.exec(text) ?? [];
  return isIP(address) !== 0 && Number(prefixLength) <= (isIPv6(address) ? 128 : 32);
}
