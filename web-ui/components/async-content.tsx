import type { ComponentChildren } from 'preact';
import type { FeedResponse } from '../client/feed.ts';
import { useLive } from '../client/hooks.ts';
import { buildApiPath } from '../client/http.ts';
import { buildHref } from '../router.ts';
import { LinkButton } from './button.tsx';
import { Banner, EmptyState } from './display.tsx';
import { Card } from './page.tsx';

type Render<Data> = (data: Data) => ComponentChildren;

export function AsyncContent<Data>({ response, children }: { response: FeedResponse<Data>; children: Render<Data> }) {
  if (response.error) return <Banner>{response.error.message}</Banner>;
  return response.data === undefined ? <p class="loading">Loading…</p> : <>{children(response.data)}</>;
}

type ResourceProps<Data> = { noun: string; segments: string[]; section?: string; children: Render<Data> };

/** Subscribes to the resource at `segments` and renders `NotFound` on a 404. */
export function Resource<Data>({ noun, segments, section = segments[0], children }: ResourceProps<Data>) {
  const response = useLive<Data>(buildApiPath(segments));
  if (response.error?.status !== 404) return <AsyncContent response={response}>{children}</AsyncContent>;
  return <NotFound noun={noun} name={segments.at(-1)!} section={section} />;
}

export function NotFound({ noun, name, section }: { noun: string; name: string; section: string }) {
  return (
    <Card>
      <EmptyState
        icon="search"
        title={`There is no ${noun} “${name}”`}
        action={<LinkButton label="Back to the list" href={buildHref([section])} />}
      >
        It may have gone just now. If it comes back, it will show here.
      </EmptyState>
    </Card>
  );
}
