// Package release gets Firecracker's two programs onto a host, and checks that
// a folder holds a pair that the driver can use.
package release

import (
	"context"
	"debug/elf"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"time"
)

// Version is the release that Install fetches, and the one the driver is tested with.
const Version = "1.16.1"

// The driver speaks the API of this major version, from this minor one on.
const (
	apiMajor    = 1
	oldestMinor = 16
)

// The programs' file names in a folder of binaries.
const (
	firecrackerName = "firecracker"
	jailerName      = "jailer"
)

// askTimeout bounds the wait for a program to print its version.
const askTimeout = 30 * time.Second

// Binaries is a checked pair of programs.
type Binaries struct {
	Firecracker string // absolute, with symbolic links resolved
	Jailer      string
	Version     string // of both, such as "1.16.1"
	// SnapshotFormat is the version of the snapshots that they write.
	SnapshotFormat string
}

// Inspect checks the programs `firecracker` and `jailer` in dir: that they are
// statically linked, that they run, and that they are of one supported version.
// If either is absent the error matches fs.ErrNotExist.
func Inspect(ctx context.Context, dir string) (Binaries, error) {
	firecracker, err := inspectProgram(ctx, filepath.Join(dir, firecrackerName))
	if err != nil {
		return Binaries{}, err
	}
	jailer, err := inspectProgram(ctx, filepath.Join(dir, jailerName))
	if err != nil {
		return Binaries{}, err
	}
	if firecracker.version != jailer.version {
		return Binaries{}, fmt.Errorf("%s holds firecracker %s but jailer %s; they must come from one release",
			dir, firecracker.version.text, jailer.version.text)
	}
	if v := firecracker.version; v.major != apiMajor || v.minor < oldestMinor {
		return Binaries{}, fmt.Errorf("%s is version %s; the driver needs %d.%d or a later %d.x",
			firecracker.path, v.text, apiMajor, oldestMinor, apiMajor)
	}
	format, err := ask(ctx, firecracker.path, "--snapshot-version")
	if err != nil {
		return Binaries{}, err
	}
	return Binaries{
		Firecracker:    firecracker.path,
		Jailer:         jailer.path,
		Version:        firecracker.version.text,
		SnapshotFormat: format.text,
	}, nil
}

type program struct {
	path    string
	version version
}

func inspectProgram(ctx context.Context, path string) (program, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return program{}, err
	}
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return program{}, err
	}
	if err := checkStatic(path); err != nil {
		return program{}, err
	}
	v, err := ask(ctx, path, "--version")
	return program{path: path, version: v}, err
}

func checkStatic(path string) error {
	file, err := elf.Open(path)
	if err != nil {
		return fmt.Errorf("%s is not a Linux executable: %w", path, err)
	}
	defer file.Close()
	for _, segment := range file.Progs {
		if segment.Type == elf.PT_INTERP {
			return fmt.Errorf("%s is dynamically linked, and a jail holds no libraries", path)
		}
	}
	return nil
}

type version struct {
	text         string
	major, minor int
}

var versionPattern = regexp.MustCompile(`\bv((\d{1,4})\.(\d{1,4})\.\d\S*)`)

// ask runs a program with a flag that makes it print a version.
func ask(ctx context.Context, path, flag string) (version, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	output, err := exec.CommandContext(ctx, path, flag).Output()
	if err != nil {
		return version{}, fmt.Errorf("run %s %s: %w", path, flag, err)
	}
	match := versionPattern.FindStringSubmatch(string(output))
	if match == nil {
		return version{}, fmt.Errorf("%s %s printed no version: %.80q", path, flag, output)
	}
	major, _ := strconv.Atoi(match[2]) // the pattern admits only short numbers
	minor, _ := strconv.Atoi(match[3])
	return version{text: match[1], major: major, minor: minor}, nil
}
