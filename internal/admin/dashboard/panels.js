import {colorOf} from './charts.js';
import {byId, html, table} from './dom.js';
import {age, count, latency, percent, size, use} from './format.js';

const code = text => html('code', {title: text}, text);
const errorsOf = load => load.errors_per_second + load.failures_per_second;

// Remedies mark commands and settings with backticks.
const withCode = text => text.split('`').map((part, i) => i % 2 ? html('code', {}, part) : part);

export function shardLabel({shards}, name) {
  const swatch = html('span', {class: 'swatch'}), position = shards.findIndex(shard => shard.name === name);
  swatch.style.background = position < 0 ? 'var(--muted)' : colorOf(position);
  return html('span', {}, swatch, name);
}

export function showState(text, tone) {
  Object.assign(byId('state'), {textContent: text, className: `badge ${tone}`});
  document.title = `Ringside: ${text}`;
}

export function showSummary(status) {
  const {findings, load, events_per_second: events} = status;
  if (!status.ready) showState('not ready', 'bad');
  else if (findings.some(finding => finding.critical)) showState('degraded', 'bad');
  else showState('ready', 'good');
  byId('about').textContent = `placed by ${status.scheme} · up ${age(status.uptime_seconds)} · version ${status.version}`;
  byId('findings').replaceChildren(...findings.map(({critical, problem, remedy}) =>
    html('li', {class: critical ? 'bad' : 'warn'}, html('strong', {}, problem), ...withCode(remedy))));

  const lookups = events.cache_hit + events.cache_miss;
  byId('figures').replaceChildren(...[
    ['Commands a second', count(status.commands_per_second)],
    ['Latency, p50', latency(load.p50_seconds)],
    ['Latency, p99', latency(load.p99_seconds)],
    ['Errors a second', count(errorsOf(load)), errorsOf(load) ? 'bad' : ''],
    ['Clients', count(status.clients)],
    ['Local cache hits', lookups ? percent(events.cache_hit / lookups) : '–'],
    [status.memory_limit_bytes ? `Memory, of ${size(status.memory_limit_bytes)}` : 'Memory', size(status.memory_bytes)],
  ].map(([name, value, tone = '']) => html('div', {}, html('dt', {}, name), html('dd', {class: tone}, value))));
}

export function showReshard({reshard}) {
  byId('reshard').hidden = !reshard;
  if (!reshard) return;
  Object.assign(byId('reshard-stage'), {textContent: reshard.stage, className: `badge ${reshard.error ? 'bad' : reshard.running ? 'warn' : 'good'}`});
  Object.assign(byId('reshard-bar'), {max: Math.max(reshard.total_keys, reshard.keys, 1), value: reshard.keys, hidden: !reshard.running});
  byId('reshard-text').textContent = [
    reshard.change,
    `${count(reshard.keys)} of about ${count(reshard.total_keys)} keys copied (${size(reshard.bytes)})`,
    reshard.running && reshard.seconds_left && `${age(reshard.seconds_left)} left`,
    reshard.pause_seconds && `moving keys were held for ${latency(reshard.pause_seconds)}`,
    reshard.error,
  ].filter(Boolean).join(' · ');
}

export function showTables(status) {
  const shard = ['Shard', '', item => shardLabel(status, item.shard)];
  table('shards', status.shards, 'No shard is known yet.', [
    ['Shard', '', s => shardLabel(status, s.name)],
    ['State', '', s => html('span', {class: `badge ${s.state}`, title: s.reason ?? ''}, s.state === 'down' ? 'breaker open' : s.state)],
    ['Address', 'wide', s => code(s.address)],
    ['Trips', 'number', s => count(s.breaker_trips)],
    ['Req/s', 'number', s => count(s.load.requests_per_second)],
    ['Err/s', 'number', s => count(errorsOf(s.load))],
    ['p50', 'number', s => latency(s.load.p50_seconds)],
    ['p99', 'number', s => latency(s.load.p99_seconds)],
    ['Keys', 'number', s => s.usage ? count(s.usage.keys) : '–'],
    ['Memory', 'number', s => s.usage ? use(s.usage.memory_bytes, s.usage.max_memory_bytes) : '–'],
  ]);
  table('hot', status.hot_keys, 'No traffic yet.', [
    ['Key', 'wide', k => code(k.key)], shard, ['Req/s', 'number', k => count(k.requests_per_second)],
  ]);
  table('slow', status.slow_commands, 'None so far.', [
    ['Command', 'wide', c => code(`${c.command.toUpperCase()} ${c.key ?? ''}`)], shard,
    ['Client', '', c => c.client ? code(c.client) : html('span', {class: 'muted'}, 'from SLOWLOG')],
    ['Took', 'number', c => latency(c.seconds)], ['Ago', 'number', c => age(c.age_seconds)],
  ]);
  table('clients', status.top_clients, 'No client is active.', [
    ['Client', 'wide', c => code(`${c.address} ${c.name ?? ''}`)], ['User', '', c => c.user], ['ID', 'number', c => String(c.id)],
    ['Cmd/s', 'number', c => count(c.commands_per_second)], ['Buffered', 'number', c => size(c.buffered_bytes)],
  ]);
}

// report is the result of a scan; without one the sampled replies are shown.
export function showBigKeys(status, report) {
  const columns = [['Key', 'wide', k => code(k.key)], ['Shard', '', k => shardLabel(status, k.shard)]];
  if (!report) {
    table('big', status.big_replies, 'No sampled reply has reached 10 KB.', [...columns, ['Reply', 'number', k => size(k.bytes)]]);
    return;
  }
  table('big', report.keys, 'The shards hold no keys.', [
    ...columns, ['Type', '', k => k.type], ['Length', 'number', k => count(k.length)], ['Memory', 'number', k => k.bytes ? size(k.bytes) : '–'],
  ]);
}
