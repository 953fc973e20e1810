package policy

import (
	"strings"
	"testing"
)

func TestAllPorts(t *testing.T) {
	everyPort := parsed(t, `{"allow": [{"cidr": "203.0.113.0/25", "all_ports": true}, {"cidr": "203.0.113.128/25"}]}`)
	check(t, compiled(t, everyPort), map[string]string{
		" tcp://203.0.113.127:5432": "allow allow[0] tcp",
		" tcp://203.0.113.127:25":   "deny platform",
		" tcp://203.0.113.128:443":  "allow allow[1] tcp",
		" tcp://203.0.113.128:5432": "deny default [] no rule allows",
	})
	for parent, narrows := range map[string]bool{
		`{"default": "allow"}`: true,
		`{"allow": [{"cidr": "203.0.113.0/24", "all_ports": true}]}`:               true,
		`{"allow": [{"cidr": "203.0.113.0/24"}]}`:                                  false,
		`{"default": "allow", "deny": [{"cidr": "203.0.113.9", "ports": [5432]}]}`: false,
	} {
		if err := Narrows(everyPort, parsed(t, parent)); (err == nil) != narrows {
			t.Errorf("within %s: %v", parent, err)
		}
	}
	for _, text := range []string{
		`{"allow": [{"host": "a.test", "mode": "tcp", "all_ports": true}]}`,
		`{"allow": [{"cidr": "203.0.113.9", "ports": [22], "all_ports": true}]}`,
		`{"allow": [{"cidr": "203.0.113.9", "methods": ["GET"], "all_ports": true}]}`,
		`{"deny": [{"cidr": "203.0.113.9", "all_ports": true}]}`,
	} {
		if _, err := Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), "all_ports: is for") {
			t.Errorf("%s: %v", text, err)
		}
	}
}
