import {byId, svg} from './dom.js';
import {count, percent} from './format.js';

// No red, which means trouble.
const palette = ['#3b82d6', '#1fa187', '#d99a1c', '#8f6bd8', '#6fa83a', '#35b3cf', '#a07855', '#75839b'];
export const colorOf = position => palette[position % palette.length];

// The seconds of history that a chart shows.
export const span = 120;

const smallestLabelled = 0.03;

function arcs(shards, shareOf, radius, width, located) {
  let start = 0;
  return shards.flatMap((shard, position) => {
    const share = shareOf(shard), from = start;
    start += share;
    if (share === 0) return [];
    const gap = share > 0.999 ? 0 : Math.min(0.005, share / 4);
    const failed = shard.state === 'down' || shard.state === 'refused';
    return svg('circle', {
      r: radius, fill: 'none', pathLength: 1000, transform: `rotate(${360 * from - 90})`,
      stroke: failed ? 'var(--bad)' : colorOf(position), 'stroke-width': width,
      'stroke-dasharray': `${1000 * (share - gap)} 1000`, opacity: located && located !== shard.name && !failed ? 0.3 : 1,
    }, svg('title', {}, `${shard.name}: ${percent(share)}`));
  });
}

function labels(shards) {
  let start = 0;
  return shards.flatMap(shard => {
    const angle = 2 * Math.PI * (start + shard.share / 2), x = 100 * Math.sin(angle), y = -104 * Math.cos(angle);
    start += shard.share;
    if (shard.share < smallestLabelled) return [];
    const name = shard.name.length > 10 ? `…${shard.name.slice(-9)}` : shard.name;
    return svg('text', {y: y - 5, 'text-anchor': x < 0 ? 'end' : 'start'},
      svg('tspan', {x}, name), svg('tspan', {x, dy: 10}, percent(shard.share)));
  });
}

// located is the name of the shard to pick out, or empty.
export function drawRing({shards, load}, located) {
  const up = shards.filter(shard => shard.state === 'up').length;
  byId('ring').replaceChildren(
    ...arcs(shards, shard => shard.share, 78, 22, located),
    ...arcs(shards, shard => shard.load.requests_per_second / (load.requests_per_second || 1), 59, 7, located),
    ...labels(shards),
    svg('text', {class: 'headline', y: -4, 'text-anchor': 'middle'}, `${count(up)} / ${count(shards.length)}`),
    svg('text', {y: 14, 'text-anchor': 'middle'}, 'shards up'));
}

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 4, 6, 8, 10].find(step => step * power >= value);
}

// history is [{time, loads}], oldest first, where loads maps a shard's name to its load.
export function drawChart(id, history, shards, field, spell, leastTop) {
  const chart = byId(id), {width, height} = chart.getBoundingClientRect();
  const left = 54, top = 8, bottom = height - 20, now = history.at(-1).time;
  const shown = Math.min(Math.max(Math.ceil((now - history[0].time) / 10) * 10, 10), span);
  const series = shards.map(({name}) => history.filter(({loads}) => loads.has(name)).map(({time, loads}) => [time, loads.get(name)[field]]));
  const highest = roundUp(series.flat().reduce((most, [, value]) => Math.max(most, value), leastTop));
  const x = time => width - (now - time) / shown * (width - left), y = value => bottom - value / highest * (bottom - top);
  chart.replaceChildren(
    ...[0, highest / 2, highest].flatMap(value => [
      svg('line', {x1: left, x2: width, y1: y(value), y2: y(value)}),
      svg('text', {x: left - 6, y: y(value) + 4, 'text-anchor': 'end'}, value ? spell(value) : '0'),
    ]),
    svg('text', {x: left, y: height - 3}, `${shown} s ago`),
    svg('text', {x: width, y: height - 3, 'text-anchor': 'end'}, 'now'),
    ...series.map((points, position) => svg('polyline',
      {stroke: colorOf(position), points: points.map(([time, value]) => `${x(time)},${y(value)}`).join(' ')},
      svg('title', {}, shards[position].name))));
}
