package cgroup

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestLayouts(t *testing.T) {
	const v1 = `tmpfs /sys/fs/cgroup tmpfs ro 0 0
cgroup /sys/fs/cgroup/cpu,cpuacct cgroup rw,nosuid,cpu,cpuacct 0 0
cgroup /sys/fs/cgroup/cpuset cgroup rw,cpuset 0 0
cgroup /sys/fs/cgroup/memory cgroup rw,memory 0 0
cgroup /sys/fs/cgroup/pids cgroup rw,pids 0 0
cgroup /sys/fs/cgroup/systemd cgroup rw,xattr,name=systemd 0 0
`
	v1Dirs := []string{"/sys/fs/cgroup/cpu,cpuacct/p-a", "/sys/fs/cgroup/memory/p-a", "/sys/fs/cgroup/pids/p-a", "/sys/fs/cgroup/systemd/p-a"}
	for name, c := range map[string]struct {
		mounts  string
		version int
		dirs    []string
	}{
		"v1":     {v1, 1, v1Dirs},
		"hybrid": {v1 + "cgroup2 /sys/fs/cgroup/unified cgroup2 rw 0 0\n", 1, append(v1Dirs[:4:4], "/sys/fs/cgroup/unified/p-a")},
		"v2":     {"cgroup2 /sys/fs/cgroup cgroup2 rw 0 0\nnone /run/other cgroup2 rw 0 0\n", 2, []string{"/sys/fs/cgroup/p/vm-a"}},
	} {
		tree := parseMounts(c.mounts)
		tree.name = "p"
		if diff := cmp.Diff(c.dirs, tree.Group("a").Dirs()); diff != "" || tree.Version() != c.version {
			t.Errorf("%s: version %d, folders (-want +got):\n%s", name, tree.Version(), diff)
		}
	}
}
