package fleet

import (
	"bytes"
	"testing"

	"paddock/egress/policy"
	"paddock/fleet/workerpb"
)

func TestRulesThatDoNotFitCloseOnlyTheirOwnSandboxes(t *testing.T) {
	large := rules{&workerpb.Egress{Name: "large", Profile: bytes.Repeat([]byte(" "), 2000), Versions: map[string]int64{}}, 7}
	small := rules{&workerpb.Egress{Name: "small", Versions: map[string]int64{}}, 7}
	large.add("a", 0)
	small.add("b", 0)
	current := small.Versions["b"]

	sent := fitRules([]*workerpb.Egress{large.Egress, small.Egress}, 1000)
	if len(sent) != 2 || sent[0].GetName() != "small" || sent[0].GetVersions()["b"] != current {
		t.Fatalf("the reply is %v", sent)
	}
	if closed, err := policy.Parse(sent[1].GetProfile()); err != nil || closed.Default != policy.DefaultDeny || len(closed.Allow) > 0 {
		t.Errorf("the large rules became %+v, %v", closed, err)
	}
	previous := rules{&workerpb.Egress{Versions: map[string]int64{}}, 6}
	previous.add("a", 0)
	if got := sent[1].GetVersions()["a"]; got <= previous.Versions["a"] || got >= current {
		t.Errorf("version %d would not replace %d and then give way to %d", got, previous.Versions["a"], current)
	}
}
