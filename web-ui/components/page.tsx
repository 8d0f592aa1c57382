import type { ComponentChildren } from 'preact';
import { useEffect } from 'preact/hooks';
import { formatCompact } from '../format.ts';
import { address, buildHref, getQueryValue } from '../router.ts';

type HeaderProps = {
  title: string;
  summary?: ComponentChildren;
  breadcrumb?: ComponentChildren;
  badges?: ComponentChildren;
  /** The page's actions. */
  children?: ComponentChildren;
};

export function PageHeader({ title, summary, breadcrumb, badges, children }: HeaderProps) {
  useEffect(() => void (document.title = `${title} · Leveret`), [title]);
  return (
    <header class="page-header">
      <div>
        {breadcrumb && <div class="breadcrumb">{breadcrumb}</div>}
        <h1>{title}</h1>
        {summary && <p>{summary}</p>}
        {badges}
      </div>
      <div class="row">{children}</div>
    </header>
  );
}

type CardProps = { title?: string; actions?: ComponentChildren; padded?: boolean; children: ComponentChildren };

export function Card({ title, actions, padded, children }: CardProps) {
  return (
    <section class="card" aria-label={title}>
      {title && (
        <header>
          <h2>{title}</h2>
          {actions && <div class="row">{actions}</div>}
        </header>
      )}
      {padded ? <div class="card-body">{children}</div> : children}
    </section>
  );
}

export type Tab = { title: string; count?: number; content: ComponentChildren };

/** Each tab has an address of its own, and only the open one is rendered, so only it subscribes. */
export function Tabs({ tabs }: { tabs: Record<string, Tab | false | undefined> }) {
  const visibleTabs = Object.entries(tabs).filter((entry): entry is [string, Tab] => Boolean(entry[1]));
  const [openKey, open] = visibleTabs.find(([key]) => key === getQueryValue('tab')) ?? visibleTabs[0];
  return (
    <>
      <nav class="tabs" aria-label="Sections">
        {visibleTabs.map(([key, { title, count }]) => (
          <a
            key={key}
            href={buildHref(address.value.segments, { tab: key })}
            aria-current={key === openKey ? 'page' : undefined}
          >
            {title}
            {count ? <span class="tab-count">{formatCompact(count)}</span> : null}
          </a>
        ))}
      </nav>
      <div class="stack" key={openKey}>
        {open.content}
      </div>
    </>
  );
}
