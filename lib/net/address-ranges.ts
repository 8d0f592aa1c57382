import { BlockList, isIPv6 } from 'node:net';

const getFamily = (address: string): 'ipv4' | 'ipv6' => (isIPv6(address) ? 'ipv6' : 'ipv4');

/** A set of IP addresses and CIDR ranges. An IPv4 range also contains its IPv4-mapped IPv6 addresses. */
export class AddressRanges {
  private readonly list = new BlockList();

  /** Each of `ranges` satisfies `isAddressRange`. */
  constructor(ranges: readonly string[] = []) {
    for (const range of ranges) {
      const [address, prefixLength] = range.split('/');
      if (prefixLength === undefined) this.list.addAddress(address, getFamily(address));
      else this.list.addSubnet(address, Number(prefixLength), getFamily(address));
    }
  }

  has(address = ''): boolean {
    return this.list.check(address, getFamily(address));
  }
}
