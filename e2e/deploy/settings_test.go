package deploy

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"paddock/e2e/stack"
	"paddock/vm/vmtest"
)

// checkSettings has the built paddock confirm that each variable is a flag of a role, with a value that parses.
func checkSettings(t *testing.T, role string, settings map[string]string) error {
	t.Helper()
	if len(settings) == 0 {
		return fmt.Errorf("the %s has no settings", role)
	}
	// Help comes after the flags are parsed, and starts nothing.
	args := []string{role, "--help"}
	for name, value := range settings {
		args = append(args, "--"+strings.ToLower(strings.ReplaceAll(strings.TrimPrefix(name, "PADDOCK_"), "_", "-"))+"="+value)
	}
	if output, err := stack.Command(t.Context(), t, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("paddock %s: %s", role, output)
	}
	return nil
}

func TestWrongSettingsAreNoticed(t *testing.T) {
	for _, wrong := range []map[string]string{{"PADDOCK_RPC_LISTEN": ":7481"}, {"PADDOCK_MEMORY_MIB": "2.097152e+06"}} {
		if checkSettings(t, "worker", wrong) == nil {
			t.Errorf("%v passed", wrong)
		}
	}
}

func TestUnits(t *testing.T) {
	var units []string
	for _, role := range []string{"server", "worker"} {
		settings := map[string]string{}
		for _, line := range regexp.MustCompile(`(?m)^([^#=\n]+)=(.*)$`).FindAllStringSubmatch(read(t, repo(t, "infra/systemd/"+role+".env")), -1) {
			settings[line[1]] = line[2]
		}
		must(t, checkSettings(t, role, settings))

		name := "paddock-" + role + ".service"
		unit := read(t, repo(t, "infra/systemd/"+name))
		if !strings.Contains(unit, "\nExecStart=/usr/bin/paddock "+role+"\n") {
			t.Errorf("%s does not run just `paddock %s`", name, role)
		}
		if own := regexp.MustCompile(`(?m)^(Private|Protect|DynamicUser|RuntimeDirectory|\w+Paths=).*`).FindString(unit); role == "worker" && own != "" {
			t.Errorf("with %s, VMs would not outlive the worker", own)
		}
		units = append(units, write(t, name, strings.ReplaceAll(unit, "/usr/bin/paddock", filepath.Join(vmtest.Bin(t), "paddock"))))
	}
	// An unknown key is only a warning, and the host's own units may have some.
	output, err := tool(t, "systemd-analyze", append([]string{"verify", "--man=no"}, units...)...).CombinedOutput()
	if err != nil || strings.Contains(string(output), "paddock-") {
		t.Errorf("systemd-analyze: %v\n%s", err, output)
	}
}
