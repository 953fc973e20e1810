package fcapi

// Paths in these types are as Firecracker sees them, inside its jail.

// State is where a VM stands.
type State string

// The states that Firecracker reports.
const (
	NotStarted State = "Not started"
	Running    State = "Running"
	Paused     State = "Paused"
)

// Instance describes a Firecracker process.
type Instance struct {
	State State `json:"state"`
}

// Config is a VM's configuration as Firecracker reports it.
type Config struct {
	Machine    Machine     `json:"machine-config"`
	Drives     []Drive     `json:"drives"`
	Interfaces []Interface `json:"network-interfaces"`
}

// Machine is a VM's size.
type Machine struct {
	VCPUs           int  `json:"vcpu_count"`
	MemoryMiB       int  `json:"mem_size_mib"`
	TrackDirtyPages bool `json:"track_dirty_pages"`
}

// BootSource is what a VM boots.
type BootSource struct {
	Kernel    string `json:"kernel_image_path"`
	Initramfs string `json:"initrd_path"`
	Args      string `json:"boot_args"`
}

// CacheType says what a drive does when the guest flushes it.
type CacheType string

// Writeback passes flushes on to the host's disk. The default ignores them.
const Writeback CacheType = "Writeback"

// Drive is a virtio disk.
type Drive struct {
	ID     string      `json:"drive_id"`
	Path   string      `json:"path_on_host"`
	IsRoot bool        `json:"is_root_device"`
	Cache  CacheType   `json:"cache_type"`
	Limit  RateLimiter `json:"rate_limiter"`
}

// DriveLimit is a new rate limit for a drive.
type DriveLimit struct {
	ID    string      `json:"drive_id"`
	Limit RateLimiter `json:"rate_limiter"`
}

// Interface is a virtio network interface.
type Interface struct {
	InterfaceLimit
	Tap      string `json:"host_dev_name"`
	GuestMAC string `json:"guest_mac"`
}

// InterfaceLimit is an interface's rate limits, in the guest's directions.
type InterfaceLimit struct {
	ID       string      `json:"iface_id"`
	Receive  RateLimiter `json:"rx_rate_limiter"`
	Transmit RateLimiter `json:"tx_rate_limiter"`
}

// RateLimiter limits a device's bytes and operations. Both buckets are always
// sent: in an update, one that is left out keeps its old limit.
type RateLimiter struct {
	Bytes      TokenBucket `json:"bandwidth"`
	Operations TokenBucket `json:"ops"`
}

// TokenBucket allows Size tokens every RefillMillis. The zero bucket is no limit.
type TokenBucket struct {
	Size         int64 `json:"size"`
	RefillMillis int64 `json:"refill_time"`
}

// PerSecond allows n tokens a second, or any number if n is zero.
func PerSecond(n int64) TokenBucket {
	if n == 0 {
		return TokenBucket{}
	}
	return TokenBucket{Size: n, RefillMillis: 1000}
}

// SnapshotType says how much memory a snapshot writes.
type SnapshotType string

// The types of snapshot.
const (
	// Full writes all memory.
	Full SnapshotType = "Full"
	// Diff writes the pages dirtied since the last snapshot or load, each at its
	// place in the memory file, and leaves the rest of that file alone.
	Diff SnapshotType = "Diff"
)

// CreateSnapshot says where to write a snapshot.
type CreateSnapshot struct {
	Type   SnapshotType `json:"snapshot_type"`
	State  string       `json:"snapshot_path"`
	Memory string       `json:"mem_file_path"`
}

// LoadSnapshot says which snapshot to load.
type LoadSnapshot struct {
	State           string        `json:"snapshot_path"`
	Memory          MemoryBackend `json:"mem_backend"`
	TrackDirtyPages bool          `json:"track_dirty_pages"`
}

// MemoryBackend is where a loaded VM's memory comes from.
type MemoryBackend struct {
	Type string `json:"backend_type"`
	Path string `json:"backend_path"`
}

// MemoryFile maps a file privately. It must not change while the VM lives.
func MemoryFile(path string) MemoryBackend {
	return MemoryBackend{Type: "File", Path: path}
}

type action struct {
	Type string `json:"action_type"`
}

type stateChange struct {
	State string `json:"state"`
}
