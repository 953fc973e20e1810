package platform

import (
	"crypto/sha256"
	"fmt"
	"sync"
)

// Build names the snapshots of a template that workers with one base build can
// share. Any name that is not one of Names stands for base.
func Build(baseBuild, name string) string {
	if revision, ok := revisions()[name]; ok {
		return baseBuild + "/" + name + "/" + revision
	}
	return baseBuild
}

var revisions = sync.OnceValue(func() map[string]string {
	all := map[string]string{}
	for _, name := range Names() {
		t, _ := Find(name)
		disk, _ := t.Disk.Key() // its files are in the program
		all[name] = fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%s %q %q %q %q", disk, t.User, t.Start, t.Ready, t.Env)))
	}
	return all
})
