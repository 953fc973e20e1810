package id_test

import (
	"testing"

	"paddock/tenants/id"
)

func TestValid(t *testing.T) {
	fresh := id.New[id.Sandbox]()
	if !fresh.Valid() || fresh == id.New[id.Sandbox]() {
		t.Fatalf("%q is invalid or was issued twice", fresh)
	}
	for _, bad := range []id.Sandbox{
		"", "sb", fresh + "a", fresh[:21], fresh[:10] + "/" + fresh[11:], fresh[:10] + "\x00" + fresh[11:],
		fresh[:21] + "A", id.Sandbox(id.New[id.Node]()),
	} {
		if bad.Valid() {
			t.Errorf("%q passes as a sandbox ID", bad)
		}
	}
}

func TestEmptyIsNull(t *testing.T) {
	if v, err := id.Node("").Value(); v != nil || err != nil {
		t.Errorf("Value() = %v, %v; want NULL", v, err)
	}
	node := id.New[id.Node]()
	if err := node.Scan(nil); err != nil || node != "" {
		t.Errorf("Scan(NULL) gave %q, %v", node, err)
	}
}
