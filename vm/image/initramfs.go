package image

import (
	"bytes"
	"context"
	"crypto/sha256"
	"debug/elf"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// An initramfs is pruned when keptInitramfs others were used after it, and it has
// itself been unused for initramfsGrace: another process may be about to boot it.
const (
	keptInitramfs  = 3
	initramfsGrace = time.Hour
)

// bootModules, with what they depend on, give the guest its disk and network.
var bootModules = []string{"virtio_mmio", "virtio_blk", "virtio_net"}

// Initramfs returns an initramfs that holds the agent as /init, /dev/console,
// and uncompressed modules in /modules, with /modules/boot listing their file
// names in the order to load them. /lib/modules has those that load on demand.
func (c Cache) Initramfs(ctx context.Context, kernel Kernel, agentPath string) (Image, error) {
	agent, err := os.ReadFile(agentPath)
	if err != nil {
		return Image{}, fmt.Errorf("read the guest agent: %w", err)
	}
	if err := checkStatic(agent); err != nil {
		return Image{}, fmt.Errorf("the guest agent %s %w", agentPath, err)
	}
	return c.get(ctx, recipe{
		kind:   "initramfs",
		inputs: slices.Concat([]string{kernel.Digest, fmt.Sprintf("%x", sha256.Sum256(agent))}, bootModules, onDemandModules),
		build: func(ctx context.Context, out, _ string) error {
			c.pruneInitramfs()
			modules, err := loadModules(ctx, kernel.Modules, bootModules)
			if err != nil {
				return err
			}
			archive, err := pack(agent, modules, os.DirFS(kernel.onDemand))
			if err != nil {
				return err
			}
			return os.WriteFile(filepath.Join(out, "initramfs"), archive, 0o644)
		},
	})
}

func checkStatic(program []byte) error {
	file, err := elf.NewFile(bytes.NewReader(program))
	if err != nil {
		return fmt.Errorf("is not a Linux program: %w", err)
	}
	if file.Machine != elf.EM_X86_64 || slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return fmt.Errorf("is not a static %v program: build it with CGO_ENABLED=0 GOARCH=amd64", elf.EM_X86_64)
	}
	return nil
}

func pack(agent []byte, modules []module, onDemand fs.FS) ([]byte, error) {
	var archive cpio
	archive.add("init", unix.S_IFREG|0o755, agent, 0)
	archive.add("dev", unix.S_IFDIR|0o755, nil, 0)
	archive.add("dev/console", unix.S_IFCHR|0o600, nil, unix.Mkdev(5, 1))
	archive.add("modules", unix.S_IFDIR|0o755, nil, 0)
	var order []byte
	for _, m := range modules {
		archive.add("modules/"+m.name+".ko", unix.S_IFREG|0o644, m.code, 0)
		order = append(order, m.name+".ko\n"...)
	}
	archive.add("modules/boot", unix.S_IFREG|0o644, order, 0)
	err := fs.WalkDir(onDemand, "lib", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			archive.add(name, unix.S_IFDIR|0o755, nil, 0)
			return err
		}
		content, err := fs.ReadFile(onDemand, name)
		archive.add(name, unix.S_IFREG|0o644, content, 0)
		return err
	})
	archive.add("TRAILER!!!", 0, nil, 0)
	return archive.data, err
}

// cpio is an archive in the "newc" format, whose files are all root's.
type cpio struct {
	data  []byte
	inode int
}

func (a *cpio) add(name string, mode int, content []byte, device uint64) {
	a.inode++
	a.data = append(a.data, "070701"...)
	// inode, mode, uid, gid, links, mtime, size, the holding device, the device
	// that it stands for, the name's size, checksum
	for _, field := range []int{a.inode, mode, 0, 0, 1, 0, len(content), 0, 0, int(unix.Major(device)), int(unix.Minor(device)), len(name) + 1, 0} {
		a.data = fmt.Appendf(a.data, "%08x", field)
	}
	for _, part := range [][]byte{[]byte(name + "\x00"), content} {
		a.data = append(a.data, part...)
		a.data = append(a.data, make([]byte, -len(a.data)&3)...)
	}
}

// pruneInitramfs is best effort: what it cannot remove only takes space.
func (c Cache) pruneInitramfs() {
	entries, _ := os.ReadDir(c.dir())
	var found []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && strings.HasPrefix(entry.Name(), "initramfs-") {
			found = append(found, info)
		}
	}
	slices.SortFunc(found, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, info := range found[min(len(found), keptInitramfs):] {
		if time.Since(info.ModTime()) > initramfsGrace {
			_ = os.RemoveAll(filepath.Join(c.dir(), info.Name()))
		}
	}
}
