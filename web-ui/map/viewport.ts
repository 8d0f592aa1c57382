import { useSignal } from '@preact/signals';
import type { RefObject } from 'preact';
import { useLayoutEffect } from 'preact/hooks';
import type { Point } from './layout.ts';

const MARGIN = 36;
const MIN_SCALE = 0.15;
const MIN_READABLE_SCALE = 0.6;
const MAX_SCALE = 2;
const DRAG_THRESHOLD_PIXELS = 4;
const ARROW_STEPS: Record<string, Point> = {
  ArrowLeft: { x: 60, y: 0 },
  ArrowRight: { x: -60, y: 0 },
  ArrowUp: { x: 0, y: 60 },
  ArrowDown: { x: 0, y: -60 },
};

type View = Point & { scale: number };

/** Follows a pressed pointer. `onEnd` gets the release, unless the press was a click or was cancelled. */
export function trackDrag(
  press: PointerEvent,
  onMove: (move: PointerEvent) => void,
  onEnd?: (release?: PointerEvent) => void,
): void {
  if (press.button !== 0) return;
  press.stopPropagation();
  const tracking = new AbortController();
  let moved = false;
  function move(event: PointerEvent) {
    moved ||= Math.hypot(event.clientX - press.clientX, event.clientY - press.clientY) > DRAG_THRESHOLD_PIXELS;
    if (moved) onMove(event);
  }
  function end(event: PointerEvent) {
    tracking.abort();
    onEnd?.(moved && event.type === 'pointerup' ? event : undefined);
  }
  addEventListener('pointermove', move, { signal: tracking.signal });
  addEventListener('pointerup', end, { signal: tracking.signal });
  addEventListener('pointercancel', end, { signal: tracking.signal });
}

/** On one axis: centres `content` if it fits `frame`, otherwise `anchor`, clamped to leave no gap at an edge. */
function computeAxisOffset(frame: number, content: number, anchor: number): number {
  if (content <= frame - 2 * MARGIN) return (frame - content) / 2;
  return Math.min(Math.max(frame / 2 - anchor, frame - content - MARGIN), MARGIN);
}

/** Pans and zooms content within a frame. Until the user moves it, it is kept fitted, or `anchor` in view. */
export function useViewport(
  frame: RefObject<HTMLElement | null>,
  content: { width: number; height: number },
  anchor: Point,
) {
  const size = useSignal({ width: 0, height: 0 });
  const moved = useSignal<View | undefined>();
  useLayoutEffect(() => {
    const element = frame.current!;
    const measure = () => (size.value = { width: element.clientWidth, height: element.clientHeight });
    const resizeObserver = new ResizeObserver(measure);
    resizeObserver.observe(element);
    measure();
    return () => resizeObserver.disconnect();
  }, []);

  function computeFittedView(minScale: number): View {
    const { width, height } = size.value;
    const fitScale = Math.min((width - 2 * MARGIN) / content.width, (height - 2 * MARGIN) / content.height, 1);
    const scale = Math.max(fitScale, minScale);
    return {
      scale,
      x: computeAxisOffset(width, content.width * scale, anchor.x * scale),
      y: computeAxisOffset(height, content.height * scale, anchor.y * scale),
    };
  }
  const getView = () => moved.value ?? computeFittedView(MIN_READABLE_SCALE);
  const pan = (delta: Point, from = getView()) => (moved.value = { ...from, x: from.x + delta.x, y: from.y + delta.y });

  function zoom(factor: number, origin: Point = { x: size.value.width / 2, y: size.value.height / 2 }) {
    const { x, y, scale: previousScale } = getView();
    const scale = Math.min(Math.max(previousScale * factor, MIN_SCALE), MAX_SCALE);
    moved.value = {
      scale,
      x: origin.x - ((origin.x - x) * scale) / previousScale,
      y: origin.y - ((origin.y - y) * scale) / previousScale,
    };
  }

  function toFramePoint(event: MouseEvent): Point {
    const { left, top } = frame.current!.getBoundingClientRect();
    return { x: event.clientX - left, y: event.clientY - top };
  }

  return {
    view: getView(),
    zoom,
    fit: () => (moved.value = computeFittedView(MIN_SCALE)),
    toContentPoint: (event: MouseEvent): Point => {
      const { x, y, scale } = getView();
      const point = toFramePoint(event);
      return { x: (point.x - x) / scale, y: (point.y - y) / scale };
    },
    handlers: {
      onPointerDown(press: PointerEvent) {
        const start = getView();
        trackDrag(press, (move) => pan({ x: move.clientX - press.clientX, y: move.clientY - press.clientY }, start));
      },
      onWheel(event: WheelEvent) {
        event.preventDefault();
        // A pinch on a touchpad arrives as a wheel with Ctrl held.
        if (event.ctrlKey || event.metaKey) zoom(Math.exp(-event.deltaY / 300), toFramePoint(event));
        else pan({ x: -event.deltaX, y: -event.deltaY });
      },
      onKeyDown(event: KeyboardEvent) {
        if (!Object.hasOwn(ARROW_STEPS, event.key)) return;
        event.preventDefault();
        pan(ARROW_STEPS[event.key]);
      },
      /** Pans the keyboard-focused element into view. */
      onFocusIn(event: FocusEvent) {
        const target = event.target as HTMLElement;
        if (!target.matches(':focus-visible')) return;
        const inner = target.getBoundingClientRect();
        const outer = frame.current!.getBoundingClientRect();
        const x = Math.max(outer.left - inner.left, 0) + Math.min(outer.right - inner.right, 0);
        const y = Math.max(outer.top - inner.top, 0) + Math.min(outer.bottom - inner.bottom, 0);
        if (x !== 0 || y !== 0) pan({ x: x + Math.sign(x) * MARGIN, y: y + Math.sign(y) * MARGIN });
      },
    },
  };
}
