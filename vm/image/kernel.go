package image

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/klauspost/compress/zstd"
)

const (
	modulesDir     = "modules"
	onDemandDir    = "on-demand"
	maxKernelBytes = 256 << 20
)

// Without liblzma5, depmod takes every module for an empty one.
var kernelOptions = []string{"--variant=extract", "--include=linux-image-cloud-amd64,liblzma5"}

// Kernel is an ELF kernel that either driver boots.
type Kernel struct {
	Image
	// Modules is the kernel's tree of modules, as under /lib/modules/RELEASE.
	Modules string
	// onDemand is a root folder with the modules that guests may load.
	onDemand string
}

// Kernel returns Debian 13's cloud kernel.
func (c Cache) Kernel(ctx context.Context) (Kernel, error) {
	image, err := c.get(ctx, recipe{kind: "kernel", inputs: slices.Concat([]string{suite}, kernelOptions, onDemandModules), build: c.buildKernel})
	if err != nil {
		return Kernel{}, err
	}
	entry := filepath.Dir(image.Path)
	return Kernel{Image: image, Modules: filepath.Join(entry, modulesDir), onDemand: filepath.Join(entry, onDemandDir)}, nil
}

func (c Cache) buildKernel(ctx context.Context, out, scratch string) error {
	c.progress("fetching the guest kernel")
	root, err := c.bootstrap(ctx, scratch, kernelOptions)
	if err != nil {
		return err
	}
	releases, err := os.ReadDir(filepath.Join(root, "usr/lib/modules"))
	if err != nil {
		return err
	} else if len(releases) != 1 {
		return fmt.Errorf("the kernel's package gave %d kernels, not one", len(releases))
	}
	release := releases[0].Name()
	bzImage, err := os.ReadFile(filepath.Join(root, "boot", "vmlinuz-"+release))
	if err != nil {
		return err
	}
	elf, err := unpackKernel(bzImage)
	if err != nil {
		return fmt.Errorf("unpack kernel %s: %w", release, err)
	}
	if err := gatherOnDemand(ctx, root, release); err != nil {
		return fmt.Errorf("gather the guests' modules: %w", err)
	}
	return errors.Join(
		os.Rename(filepath.Join(root, onDemandDir), filepath.Join(out, onDemandDir)),
		os.WriteFile(filepath.Join(out, "kernel"), elf, 0o644),
		os.Rename(filepath.Join(root, "usr/lib/modules", release), filepath.Join(out, modulesDir)))
}

// Places in a bzImage, from the x86 boot protocol.
const (
	setupSectorsAt  = 0x1f1
	magicAt         = 0x202
	payloadOffsetAt = 0x248
	payloadLengthAt = 0x24c
	headerEnd       = 0x250
	sectorBytes     = 512
	sizeSuffixBytes = 4 // the payload ends with its unpacked size
)

// unpackKernel returns the ELF file that is a bzImage's zstd payload.
func unpackKernel(bzImage []byte) ([]byte, error) {
	if len(bzImage) < headerEnd || !bytes.HasPrefix(bzImage[magicAt:], []byte("HdrS")) {
		return nil, errors.New("it is not a bzImage")
	}
	start := (int64(bzImage[setupSectorsAt])+1)*sectorBytes + int64(binary.LittleEndian.Uint32(bzImage[payloadOffsetAt:]))
	end := start + int64(binary.LittleEndian.Uint32(bzImage[payloadLengthAt:])) - sizeSuffixBytes
	if end < start || end > int64(len(bzImage)) {
		return nil, errors.New("its payload lies outside the file")
	}
	payload, err := zstd.NewReader(bytes.NewReader(bzImage[start:end]), zstd.WithDecoderMaxMemory(maxKernelBytes))
	if err != nil {
		return nil, err
	}
	defer payload.Close()
	elf, err := io.ReadAll(io.LimitReader(payload, maxKernelBytes))
	if err != nil {
		return nil, fmt.Errorf("its payload is not zstd: %w", err)
	}
	if len(elf) == maxKernelBytes || !bytes.HasPrefix(elf, []byte("\x7fELF")) {
		return nil, fmt.Errorf("its payload is not an ELF file of under %d bytes", maxKernelBytes)
	}
	return elf, nil
}
