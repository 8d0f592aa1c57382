import { address, buildHref, navigate, getQueryValue } from '../router.ts';
import { defaultVhost, vhostNames } from '../vhost-filter.ts';

/** For a page that shows one vhost at a time. */
export const getSelectedVhost = () => getQueryValue('vhost') || defaultVhost.value;

export function VhostSelect() {
  if (vhostNames.value.length <= 1) return null;
  return (
    <select
      class="compact"
      aria-label="Virtual host on this page"
      value={getSelectedVhost()}
      onChange={(event) => navigate(buildHref(address.value.segments, { vhost: event.currentTarget.value }))}
    >
      {vhostNames.value.map((name) => (
        <option key={name} value={name}>
          {name}
        </option>
      ))}
    </select>
  );
}
