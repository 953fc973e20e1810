package system

import (
	"strings"
	"testing"
)

const (
	someAliases = `# Aliases extracted from modules themselves.
alias rtnl-link-bridge bridge
alias fs-overlay overlay
alias block-major-7-* loop
alias ipt_MASQUERADE xt_MASQUERADE
`
	someDependencies = `net/bridge.ko.xz: net/stp.ko.xz net/llc.ko.xz
net/br_netfilter.ko.xz: net/bridge.ko.xz net/stp.ko.xz net/llc.ko.xz
fs/overlay.ko.xz:
block/loop.ko.xz:
net/xt_MASQUERADE.ko.xz: net/nf_nat.ko.xz
`
)

func TestModuleFiles(t *testing.T) {
	for name, want := range map[string]string{
		"rtnl-link-bridge": "net/llc.ko.xz net/stp.ko.xz net/bridge.ko.xz",
		"br-netfilter":     "net/llc.ko.xz net/stp.ko.xz net/bridge.ko.xz net/br_netfilter.ko.xz",
		"fs-overlay":       "fs/overlay.ko.xz",
		"block-major-7-3":  "block/loop.ko.xz",
		"ipt_MASQUERADE":   "net/nf_nat.ko.xz net/xt_MASQUERADE.ko.xz",
		"fs-btrfs":         "", "*": "", "": "", "../net/bridge": "",
	} {
		if got := strings.Join(moduleFiles(name, someAliases, someDependencies), " "); got != want {
			t.Errorf("%q loads %q, not %q", name, got, want)
		}
	}
}

func FuzzModuleFiles(f *testing.F) {
	f.Add("fs-overlay", someAliases, someDependencies)
	f.Fuzz(func(t *testing.T, name, aliases, dependencies string) {
		for _, file := range moduleFiles(name, aliases, dependencies) {
			if !strings.Contains(dependencies, file) {
				t.Errorf("%q is in no index", file)
			}
		}
	})
}
