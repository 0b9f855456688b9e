const compact = new Intl.NumberFormat('en', {notation: 'compact', maximumSignificantDigits: 3});
const short = new Intl.NumberFormat('en', {maximumSignificantDigits: 3});

export const count = n => n < 10 ? String(Math.round(n * 10) / 10) : compact.format(Math.round(n));
export const percent = fraction => `${short.format(Math.round(1000 * fraction) / 10)}%`;

export function latency(seconds) {
  if (seconds === 0) return '–';
  return seconds < 1 ? `${short.format(Math.round(1e5 * seconds) / 100)} ms` : `${short.format(seconds)} s`;
}

export function size(bytes) {
  const unit = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  return `${short.format(bytes / 1024 ** unit)} ${['B', 'KB', 'MB', 'GB', 'TB'][unit]}`;
}

export const use = (bytes, limit) => limit ? `${size(bytes)} · ${percent(bytes / limit)}` : size(bytes);

export function age(seconds) {
  const [length, unit] = [[86400, 'd'], [3600, 'h'], [60, 'min']].find(([length]) => seconds >= 2 * length) ?? [1, 's'];
  return `${Math.floor(seconds / length)} ${unit}`;
}
