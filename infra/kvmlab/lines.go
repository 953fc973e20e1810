package kvmlab

import (
	"bufio"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
)

// maxLineBytes is the length at which a line of output is broken.
const maxLineBytes = 64 << 10

// streamLines runs cmd, and passes on each line of its output and its errors as it comes.
func streamLines(cmd *exec.Cmd, each func(line string)) error {
	pipe, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		return err
	}
	reader := bufio.NewReaderSize(pipe, maxLineBytes)
	for {
		line, _, err := reader.ReadLine()
		if err != nil {
			return cmd.Wait()
		}
		each(string(line))
	}
}

// resultPattern matches the line with which `go test -v` ends a test.
var resultPattern = regexp.MustCompile(`^ *--- (PASS|FAIL|SKIP): (\S+) \([\d.]+s\)$`)

// A tally counts the cases of a run. A test that has subtests is not itself a
// case, unless it failed and none of them did.
type tally struct{ results []result }

type result struct{ verdict, name string }

func (t *tally) observe(suite, line string) {
	match := resultPattern.FindStringSubmatch(line)
	if match == nil {
		return
	}
	child := result{verdict: match[1], name: suite + "/" + match[2]}
	// A test's line comes before those of its subtests.
	t.results = append(slices.DeleteFunc(t.results, func(r result) bool {
		return strings.HasPrefix(child.name, r.name+"/") && (r.verdict == "PASS" || r.verdict == child.verdict)
	}), child)
}

func (t *tally) has(suite string) bool {
	return slices.ContainsFunc(t.results, func(r result) bool { return strings.HasPrefix(r.name, suite+"/") })
}

// summary is ok if some case ran, and every case passed.
func (t *tally) summary() (text string, ok bool) {
	count := map[string]int{}
	for _, r := range t.results {
		count[r.verdict]++
	}
	text = fmt.Sprintf("%d passed, %d failed, %d skipped", count["PASS"], count["FAIL"], count["SKIP"])
	switch {
	case len(t.results) == 0:
		text += " (no test ran, which is a failure)"
	case count["SKIP"] > 0:
		text += " (a skip is a failure here)"
	}
	return text, len(t.results) > 0 && count["PASS"] == len(t.results)
}
