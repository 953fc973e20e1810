package vm

import (
	"errors"
	"fmt"
	"hash/fnv"
	"os"
	"path/filepath"
	"strconv"
)

// VMMs take their uids from a range that neither systemd nor useradd hands out.
// A uid is claimed, among all Hosts, by a symbolic link that is named for it and
// leads to its machine's RunDir. A machine has only a few candidates, so its
// claim can be found again from its name alone.
const (
	uidDir        = runRoot + "/uids"
	firstUID      = 0x7000_0000
	uidCount      = 1 << 20
	uidCandidates = 8
)

func candidateUIDs(runDir string) (uids [uidCandidates]int) {
	hash := fnv.New32a()
	for i := range uids {
		hash.Write([]byte(runDir))
		uids[i] = firstUID + int(hash.Sum32()%uidCount)
	}
	return uids
}

func uidLink(uid int) string { return filepath.Join(uidDir, strconv.Itoa(uid)) }

func claimUID(runDir string) (int, error) {
	for _, uid := range candidateUIDs(runDir) {
		if err := os.Symlink(runDir, uidLink(uid)); !errors.Is(err, os.ErrExist) {
			return uid, err
		}
	}
	return 0, fmt.Errorf("no uid is free in %s", uidDir)
}

func releaseUID(runDir string) error {
	for _, uid := range candidateUIDs(runDir) {
		if owner, _ := os.Readlink(uidLink(uid)); owner == runDir {
			return os.Remove(uidLink(uid))
		}
	}
	return nil
}
