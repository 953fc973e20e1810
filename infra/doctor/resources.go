package doctor

import (
	"fmt"
	"strconv"
	"strings"
)

const gib = 1 << 30

// With less than the least, the first start or the first sandbox fails. With
// less than ample, only a few sandboxes fit.
const (
	leastDisk   = 4 * gib
	ampleDisk   = 20 * gib
	leastMemory = 1 * gib
	ampleMemory = 4 * gib
)

func checkReflinks(dataDir string, reflinks bool) Check {
	if reflinks {
		return pass("reflinks", "the file system of "+dataDir+" can clone files")
	}
	return warn("reflinks", "the file system of "+dataDir+" cannot clone files, so `paddock dev` mounts a btrfs image there",
		"in production, put the data folder on btrfs, or on XFS made with reflink=1")
}

func (h host) checkDisk(dataDir string) Check {
	free, err := h.freeBytes(dataDir)
	if err != nil {
		return warn("disk", "cannot tell the free space: "+err.Error(), "check --data, or run the doctor as root")
	}
	return checkAmount("disk", free, leastDisk, ampleDisk, "free for "+dataDir, "free some space, or move --data")
}

func (h host) checkMemory() Check {
	for line := range strings.Lines(h.read("/proc/meminfo")) {
		if fields := strings.Fields(line); len(fields) == 3 && fields[0] == "MemAvailable:" {
			if kib, err := strconv.ParseUint(fields[1], 10, 54); err == nil {
				return checkAmount("memory", kib<<10, leastMemory, ampleMemory, "available", "stop other programs, or add memory")
			}
		}
	}
	return warn("memory", "/proc/meminfo does not say how much is available", "mount /proc")
}

func checkAmount(name string, have, least, ample uint64, what, fix string) Check {
	detail := fmt.Sprintf("%.1f GiB %s", float64(have)/gib, what)
	switch {
	case have < least:
		return fail(name, fmt.Sprintf("%s; %d GiB is the least", detail, least/gib), fix)
	case have < ample:
		return warn(name, fmt.Sprintf("%s; %d GiB or more is advised", detail, ample/gib), fix)
	}
	return pass(name, detail)
}
