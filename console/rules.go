package console

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"paddock/egress/policy"
	"paddock/web"
)

// diffContext is how many kept lines are shown on each side of a change.
const diffContext = 8

// rulesText writes a profile as policy.Parse reads it.
func rulesText(profile policy.Profile) string {
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	_ = encoder.Encode(profile) // it holds only strings, numbers and lists of them
	_ = encoder.Close()
	return text.String()
}

// rulesSummary names the hosts that a profile allows.
func rulesSummary(profile policy.Profile) string {
	var hosts []string
	for _, rule := range profile.Allow {
		if host := rule.Host + rule.CIDR; len(hosts) < 10 && !slices.Contains(hosts, host) {
			hosts = append(hosts, host)
		}
	}
	summary := strings.Join(hosts, ", ")
	switch {
	case profile.Default == policy.DefaultAllow:
		summary = "Every public host"
	case summary == "":
		summary = "Nothing"
	}
	if len(profile.Deny) > 0 {
		summary += "; " + web.Plural(len(profile.Deny), "deny rule", "deny rules")
	}
	return summary
}

// diff shows a change that is all in one place. With whole, it leaves out no kept line.
func diff(before, after string, whole bool) []web.DiffLine {
	old, changed := slices.Collect(strings.Lines(before)), slices.Collect(strings.Lines(after))
	head, tail := 0, 0
	for head < min(len(old), len(changed)) && old[head] == changed[head] {
		head++
	}
	for tail < min(len(old), len(changed))-head && old[len(old)-1-tail] == changed[len(changed)-1-tail] {
		tail++
	}
	above, below := old[:head], old[len(old)-tail:]
	if !whole && head > diffContext {
		above = append([]string{"…"}, above[head-diffContext:]...)
	}
	if !whole && tail > diffContext {
		below = append(slices.Clone(below[:diffContext]), "…")
	}
	marked := func(mark byte, lines []string) []web.DiffLine {
		return each(lines, func(line string) web.DiffLine { return web.DiffLine{Mark: mark, Text: strings.TrimSuffix(line, "\n")} })
	}
	return slices.Concat(marked(' ', above), marked('-', old[head:len(old)-tail]), marked('+', changed[head:len(changed)-tail]), marked(' ', below))
}
