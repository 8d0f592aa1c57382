const createCirclePath = (x: number, y: number, radius: number) =>
  `M${x - radius} ${y}a${radius} ${radius} 0 1 0 ${2 * radius} 0a${radius} ${radius} 0 1 0 ${-2 * radius} 0`;

/** Outlines on a grid of 24. */
const OUTLINES = {
  overview: 'M3 12h4l3-7 4 14 3-7h4',
  map: `${createCirclePath(5, 12, 2.5)}${createCirclePath(19, 5.5, 2.5)}${createCirclePath(19, 18.5, 2.5)}M7.5 12c5 0 4-6.5 9-6.5M7.5 12c5 0 4 6.5 9 6.5`,
  tester: `${createCirclePath(12, 12, 7.5)}${createCirclePath(12, 12, 2)}M12 2v3M12 19v3M2 12h3M19 12h3`,
  queue: 'M3 6h18v12H3zM9 6v12M15 6v12',
  exchange: 'M3 12h7l5-6h6M10 12l5 6h6M18 3l3 3-3 3M18 15l3 3-3 3',
  binding: `${createCirclePath(6, 12, 3)}${createCirclePath(18, 12, 3)}M9 12h6`,
  connection: 'M9 3v5M15 3v5M6 8h12v4a6 6 0 0 1-12 0zM12 18v3',
  channel: 'M4 8h16M17 5l3 3-3 3M20 16H4M7 13l-3 3 3 3',
  consumer: 'M12 3v11M8 10l4 4 4-4M4 14v6h16v-6',
  node: 'M4 4h16v7H4zM4 13h16v7H4zM7.5 7.5h.5M7.5 16.5h.5',
  vhost: 'M12 3l8 4.5v9L12 21l-8-4.5v-9zM4 7.5l8 4.5 8-4.5M12 12v9',
  user: `${createCirclePath(12, 8, 4)}M4.5 21a7.5 6.5 0 0 1 15 0`,
  policy: `M3 7h9M18 7h3M3 17h3M12 17h9${createCirclePath(15, 7, 3)}${createCirclePath(9, 17, 3)}`,
  file: 'M5 3h9l5 5v13H5zM14 3v5h5M9 13h6M9 17h4',
  message: 'M3 5h18v14H3zM3 7l9 6.5L21 7',
  clock: `${createCirclePath(12, 12, 9)}M12 7v5l3 2`,
  group: `${createCirclePath(9, 8.5, 3.5)}M2.5 20a6.5 5.5 0 0 1 13 0M15.5 5.2a3.5 3.5 0 0 1 0 6.6M18 15a5.5 5.5 0 0 1 3.5 5`,
  prepared: 'M6 3h12M6 21h12M7.5 3v4l9 10v4M16.5 3v4l-9 10v4',
  download: 'M12 4v11M7.5 10.5L12 15l4.5-4.5M5 20h14',
  search: `${createCirclePath(10.5, 10.5, 6.5)}M15.5 15.5L21 21`,
  plus: 'M12 5v14M5 12h14',
  minus: 'M5 12h14',
  fit: 'M4 9V4h5M15 4h5v5M20 15v5h-5M9 20H4v-5',
  close: 'M6 6l12 12M18 6L6 18',
  check: 'M4.5 12.5l5 5 10-11',
  alert: 'M12 3.5L22 20H2zM12 10v4.5M12 17v.2',
  trash: 'M4 7h16M9 7V4h6v3M6 7l1 14h10l1-14',
  edit: 'M4 20l1-5L16 4l4 4L9 19zM13.5 6.5l4 4',
  send: 'M21 3L3 10l7.5 3.5L14 21zM10.5 13.5L21 3',
  pause: 'M8 5v14M16 5v14',
  play: 'M7 4.5v15l12-7.5z',
  undo: 'M8 4L3 9l5 5M3 9h11a5.5 5.5 0 0 1 0 11h-4',
  move: 'M4 12h16M14 6l6 6-6 6',
  up: 'M6 15l6-6 6 6',
  down: 'M6 9l6 6 6-6',
  previous: 'M15 6l-6 6 6 6',
  next: 'M9 6l6 6-6 6',
  first: 'M18 6l-6 6 6 6M7 6v12',
  last: 'M6 6l6 6-6 6M17 6v12',
  menu: 'M4 6h16M4 12h16M4 18h16',
  sun: `${createCirclePath(12, 12, 4)}M12 2v2M12 20v2M2 12h2M20 12h2M5 5l1.5 1.5M17.5 17.5L19 19M5 19l1.5-1.5M17.5 6.5L19 5`,
  moon: 'M20 14.5A8.5 8.5 0 1 1 9.5 4 7 7 0 0 0 20 14.5',
  leave: 'M10 4H4v16h6M9 12h12M17 8l4 4-4 4',
};

export type IconName = keyof typeof OUTLINES;

export function Icon({ name, size = 16 }: { name: IconName; size?: number }) {
  return (
    <svg class="icon" width={size} height={size} viewBox="0 0 24 24" aria-hidden="true">
      <path d={OUTLINES[name]} />
    </svg>
  );
}
