import { useSignal } from '@preact/signals';
import { useErrorBoundary, useLayoutEffect, useRef } from 'preact/hooks';
import { feed } from './client/feed.ts';
import { useLive } from './client/hooks.ts';
import { buildApiPath } from './client/http.ts';
import { hasRole, signOut } from './client/session.ts';
import type { Overview } from './client/types.ts';
import { Button, IconButton, LinkButton } from './components/button.tsx';
import { DialogHost } from './components/dialog.tsx';
import { Banner, EmptyState, Status } from './components/display.tsx';
import { Icon } from './components/icon.tsx';
import { PageHeader } from './components/page.tsx';
import { reportFailure, Toasts } from './components/toasts.tsx';
import { getErrorMessage } from './format.ts';
import { address, buildHref } from './router.ts';
import { NAVIGATION, resolvePage } from './routes.tsx';
import { setVhostFilter, vhostFilter, vhostNames } from './vhost-filter.ts';
import { theme, toggleTheme } from './theme.ts';

export function Shell({ user }: { user: string }) {
  const main = useRef<HTMLElement>(null);
  const { path } = address.value;
  const vhosts = useLive<{ name: string }[]>(buildApiPath(['vhosts'], { columns: 'name' }));

  useLayoutEffect(() => {
    feed.open();
    return () => feed.close();
  }, []);
  useLayoutEffect(() => void (vhostNames.value = vhosts.data?.map(({ name }) => name) ?? []), [vhosts]);
  // As after a real navigation: the keyboard and a screen reader start at the top of the new page.
  useLayoutEffect(() => {
    main.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [path]);

  return (
    <div class="shell">
      <div class="skip-link">
        <Button label="Skip to content" onClick={() => main.current?.focus()} />
      </div>
      <Sidebar user={user} />
      <main ref={main} tabIndex={-1}>
        <Warnings />
        {(vhosts.data ?? vhosts.error) && <CurrentPage key={path} />}
      </main>
      <DialogHost />
      <Toasts />
    </div>
  );
}

function CurrentPage() {
  const [failure] = useErrorBoundary();
  if (failure) return <Banner>This page cannot be shown: {getErrorMessage(failure)}</Banner>;
  return (
    resolvePage(address.value.segments) ?? (
      <>
        <PageHeader title="Not found" />
        <EmptyState
          icon="search"
          title="There is no such page"
          action={<LinkButton label="Go to the overview" href={buildHref([])} />}
        >
          Check the address, or choose a page from the menu.
        </EmptyState>
      </>
    )
  );
}

function Warnings() {
  const alarms = useLive<Overview>(buildApiPath(['overview'])).data?.alarms ?? [];
  return (
    <>
      {feed.state.value === 'lost' && (
        <Banner tone="warning">
          <strong>The broker cannot be reached.</strong> What you see may be out of date. Reconnecting…
        </Banner>
      )}
      {alarms.map(({ node, resource }) => (
        <Banner key={`${node} ${resource}`}>
          <strong>
            {node} is low on {resource === 'disk' ? 'disk space' : 'memory'}.
          </strong>{' '}
          Publishers are blocked until the alarm clears; consumers carry on.
        </Banner>
      ))}
    </>
  );
}

function Sidebar({ user }: { user: string }) {
  const open = useSignal(false);
  const live = feed.state.value === 'live';
  const dark = theme.value === 'dark';
  return (
    <aside class={open.value ? 'sidebar open' : 'sidebar'}>
      <div class="sidebar-head">
        <a class="brand" href={buildHref([])}>
          <img src="leveret.svg" alt="" width={28} height={28} />
          Leveret
        </a>
        <Status tone={live ? 'accent' : 'warning'}>{live ? 'Live' : 'Offline'}</Status>
        <button
          type="button"
          class="button quiet icon-only menu-button"
          aria-label="Menu"
          aria-expanded={open.value}
          onClick={() => (open.value = !open.value)}
        >
          <Icon name={open.value ? 'close' : 'menu'} />
        </button>
      </div>
      <div class="sidebar-body">
        {vhostNames.value.length > 1 && (
          <select
            aria-label="Show virtual host"
            value={vhostFilter.value ?? ''}
            onChange={(event) => setVhostFilter(event.currentTarget.value)}
          >
            <option value="">All virtual hosts</option>
            {vhostNames.value.map((name) => (
              <option key={name} value={name}>
                {name}
              </option>
            ))}
          </select>
        )}
        <Navigation onChoose={() => (open.value = false)} />
        <div class="account">
          <span class="account-name" title={user}>
            {user}
          </span>
          <IconButton
            label={dark ? 'Use the light theme' : 'Use the dark theme'}
            icon={dark ? 'sun' : 'moon'}
            onClick={toggleTheme}
          />
          <IconButton label="Sign out" icon="leave" onClick={() => reportFailure(signOut())} />
        </div>
      </div>
    </aside>
  );
}

function Navigation({ onChoose }: { onChoose: () => void }) {
  const [current] = address.value.segments;
  return (
    <nav aria-label="Main">
      {NAVIGATION.map(({ heading, sections }) => {
        const visibleSections = sections.filter(({ role }) => !role || hasRole(role));
        return (
          visibleSections.length > 0 && (
            <div key={heading}>
              {heading && <h2>{heading}</h2>}
              {visibleSections.map(({ segment, title, icon }) => (
                <a
                  key={segment}
                  href={buildHref([segment])}
                  aria-current={segment === current ? 'page' : undefined}
                  onClick={onChoose}
                >
                  <Icon name={icon} />
                  {title}
                </a>
              ))}
            </div>
          )
        );
      })}
    </nav>
  );
}
