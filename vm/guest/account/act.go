package account

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"paddock/vm/guestpb"
)

// Act runs fn with the user's permissions and none of root's. Only the calling
// goroutine has them, so fn must not hand its work to another. The agent must be root.
func (u User) Act(fn func() error) (err error) {
	if u.UID == 0 && u.GID == 0 {
		return fn()
	}
	runtime.LockOSThread()
	defer func() {
		if restoreErr := errors.Join(setEffective(unix.SYS_SETRESUID, 0), setGroups(0, nil)); restoreErr != nil {
			err = fmt.Errorf("becoming root again: %w", restoreErr)
			return // still locked, so the thread serves no other goroutine
		}
		runtime.UnlockOSThread()
	}()
	if err := errors.Join(setGroups(u.GID, u.Groups), setEffective(unix.SYS_SETRESUID, u.UID)); err != nil {
		return fmt.Errorf("becoming %s: %w", u.Name, err)
	}
	if u.Privileged {
		if err := overridePermissions(); err != nil {
			return fmt.Errorf("lifting %s's file permissions: %w", u.Name, err)
		}
	}
	return fn()
}

// overridePermissions takes back, for this thread, root's power over any file.
func overridePermissions() error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	sets[0].Effective = sets[0].Permitted & (1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER)
	return unix.Capset(&header, &sets[0])
}

func setGroups(primary uint32, groups []uint32) error {
	ids := make([]int, len(groups))
	for i, id := range groups {
		ids[i] = int(id)
	}
	return errors.Join(unix.Setgroups(ids), setEffective(unix.SYS_SETRESGID, primary))
}

// setEffective changes this thread alone, where the library's calls change them all.
func setEffective(call uintptr, id uint32) error {
	const unchanged = ^uintptr(0)
	if _, _, errno := unix.RawSyscall(call, unchanged, uintptr(id), unchanged); errno != 0 {
		return errno
	}
	return nil
}

// Path returns a clean absolute path. "~" is the user's home.
func (u User) Path(name string) (string, error) {
	switch {
	case name == "":
		return "", guestpb.Invalidf("the path is empty")
	case strings.ContainsRune(name, 0):
		return "", guestpb.Invalidf("the path contains a NUL byte")
	case name == "~" || strings.HasPrefix(name, "~/"):
		name = u.Home + "/" + name[1:]
	case name[0] != '/':
		name = cmp.Or(u.Folder, u.Home) + "/" + name
	}
	if name = path.Clean(name); len(name) > guestpb.MaxPathBytes {
		return "", guestpb.Invalidf("the path is longer than %d bytes", guestpb.MaxPathBytes)
	}
	return name, nil
}
