// Package bench measures Ringside beside twemproxy, Predixy and Redis itself, on Linux with two or more cores:
//
//	go test ./bench -bench . -timeout 0
//
// It needs redis-server, redis-benchmark, nutcracker and taskset. PREDIXY names a Predixy binary, REDIS_SERVER another
// server, and -bench 'Compare/busy' picks workloads. docs/performance.md has the method.
package bench
