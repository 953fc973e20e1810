package system

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

// A new name resolves, and of the old contents only the agent's own line is lost.
func FuzzNameInHosts(f *testing.F) {
	own := fmt.Sprintf(ownLineFormat, "old")
	f.Add("")
	f.Add("127.0.1.1 theirs\n::1 localhost")
	f.Add(own + "192.0.2.1 mine\n")
	f.Add(fmt.Sprintf(ownLineFormat, "old alias"))
	path := filepath.Join(f.TempDir(), "hosts")
	f.Fuzz(func(t *testing.T, before string) {
		if err := os.WriteFile(path, []byte(before), 0o644); err != nil {
			t.Fatal(err)
		}
		for _, name := range []string{"a-long-first-name", "new", "new"} {
			if err := nameInHosts(path, name); err != nil {
				t.Fatal(err)
			}
		}
		if len(before) >= ownLineBytes && isOwnLine([]byte(before[:ownLineBytes])) {
			before = before[ownLineBytes:]
		}
		if got, err := os.ReadFile(path); err != nil || string(got) != fmt.Sprintf(ownLineFormat, "new")+before {
			t.Fatalf("got %q, %v", got, err)
		}
	})
}
