import { useLayoutEffect, useState } from 'preact/hooks';
import { type FeedResponse, feed } from './feed.ts';
import { type ApiError, fetchJson } from './http.ts';

type Source = (path: string, listener: (response: FeedResponse<unknown>) => void) => () => void;

/** When `path` changes, the previous response is kept until the new one arrives, so that lists do not flicker. */
function useResponse<Data>(path: string | undefined, source: Source): FeedResponse<Data> {
  const [response, setResponse] = useState<FeedResponse<unknown>>({});
  useLayoutEffect(() => (path === undefined ? setResponse({}) : source(path, setResponse)), [path, source]);
  return response as FeedResponse<Data>;
}

const liveSource: Source = (path, listener) => feed.listen(path, listener);

const fetchSource: Source = (path, listener) => {
  let isActive = true;
  void fetchJson('GET', path)
    .then(
      (data) => ({ data }),
      (error: ApiError) => ({ error }),
    )
    .then((response) => isActive && listener(response));
  return () => (isActive = false);
};

/** The response to a GET of `path`, updated by the live feed. */
export function useLive<Data>(path: string | undefined): FeedResponse<Data> {
  return useResponse(path, liveSource);
}

/** The response to a GET of `path`, fetched once. */
export function useFetched<Data>(path: string | undefined): FeedResponse<Data> {
  return useResponse(path, fetchSource);
}
