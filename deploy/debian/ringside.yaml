# Edits take effect within seconds. Test them with: ringside check -c /etc/ringside/ringside.yaml
listen: 127.0.0.1:6379
admin: 127.0.0.1:9379
data_dir: /var/lib/ringside

# Without shards, Ringside keeps four embedded ones in data_dir. To use your own servers, list them before the first start:
# shards:
#   - {name: a, url: "redis://redis-a:6379"}
#   - {name: b, url: "redis://redis-b:6379"}
