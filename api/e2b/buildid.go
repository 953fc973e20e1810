package e2b

import (
	"fmt"
	"math/big"
	"regexp"
	"strings"

	"paddock/tenants/id"
)

// The Python SDK demands that a build's ID be a UUID. The random part of ours, read in base 36, fits in one.
const (
	buildPrefix = "bd"
	buildDigits = 20
)

var uuidPattern = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

// buildUUID is all zeros for no build, as for one of the platform's templates.
func buildUUID(build id.Build) string {
	var raw [16]byte
	if n, ok := new(big.Int).SetString(strings.TrimPrefix(string(build), buildPrefix), 36); ok && build.Valid() {
		n.FillBytes(raw[:])
	}
	return fmt.Sprintf("%x-%x-%x-%x-%x", raw[:4], raw[4:6], raw[6:8], raw[8:10], raw[10:])
}

// nativeBuild undoes buildUUID. Any other text is left as it is.
func nativeBuild(text string) id.Build {
	if !uuidPattern.MatchString(text) {
		return id.Build(text)
	}
	n, _ := new(big.Int).SetString(strings.ReplaceAll(text, "-", ""), 16)
	digits := n.Text(36)
	if len(digits) > buildDigits {
		return id.Build(text)
	}
	return id.Build(buildPrefix + strings.Repeat("0", buildDigits-len(digits)) + digits)
}

// nativeRef translates a reference to a template, whose tag may be a build's UUID.
func nativeRef(ref string) string {
	if name, tag, tagged := strings.Cut(ref, ":"); tagged {
		return name + ":" + string(nativeBuild(tag))
	}
	return ref
}
