package memlimit

import (
	"testing"
	"testing/fstest"
)

func TestCgroupLimit(t *testing.T) {
	for _, test := range []struct {
		name, groups string
		files        map[string]string
		want         int
	}{
		{"a v2 container", "0::/\n", map[string]string{"memory.max": "1000\n"}, 1000},
		{"v2 without a limit", "0::/\n", map[string]string{"memory.max": "max\n"}, 0},
		{"a service in a tighter slice", "0::/a.slice/b.service\n", map[string]string{"a.slice/memory.max": "500\n", "a.slice/b.service/memory.max": "900\n"}, 500},
		{"a v1 container that sees the host's path", "5:cpu,cpuacct:/x\n4:memory:/docker/abc\n0::/\n", map[string]string{"memory/memory.limit_in_bytes": "700\n"}, 700},
		{"v1 without a limit", "4:memory:/\n", map[string]string{"memory/memory.limit_in_bytes": "9223372036854771712\n"}, 0},
		{"a group outside the namespace", "0::/../../x\n", nil, 0},
		{"no cgroups", "", nil, 0},
	} {
		root := fstest.MapFS{"proc/self/cgroup": {Data: []byte(test.groups)}}
		for name, text := range test.files {
			root["sys/fs/cgroup/"+name] = &fstest.MapFile{Data: []byte(text)}
		}
		if got := ofCgroup(root); got != test.want {
			t.Errorf("%s: got %d, want %d", test.name, got, test.want)
		}
	}
}
